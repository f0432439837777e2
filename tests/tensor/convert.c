/* fp16 and bf16 against a host reference, through both the vector and the scalar paths. */
#include "support/test.h"

enum { PATTERNS = 65536 };

static double decode(unsigned bits, clamp_dtype dtype)
{
    int fraction_bits = dtype == CLAMP_F16 ? 10 : 7, top = dtype == CLAMP_F16 ? 31 : 255;
    int exponent = (int)(bits & 0x7fff) >> fraction_bits;
    double fraction = ldexp(bits & ((1u << fraction_bits) - 1), -fraction_bits);
    double size = exponent == top ? (fraction > 0 ? NAN : INFINITY)
                  : exponent == 0 ? ldexp(fraction, 1 - top / 2)
                                  : ldexp(1 + fraction, exponent - top / 2);
    return bits & 0x8000 ? -size : size;
}

/* A step of 2 takes the path for strides and tails. */
static void convert(clamp_dtype from, const void *in, clamp_dtype to, void *out, int64_t count,
                    int64_t step)
{
    clamp_scope_begin(ctx, NULL);
    clamp_tensor *views[2];
    for (int i = 0; i < 2; i++)
        views[i] = clamp_slice(clamp_zeros(ctx, i ? to : from, CLAMP_DIMS(count * step + 1)), 0, 1,
                               CLAMP_END, step);
    clamp_tensor_write(views[0], from, in, count);
    clamp_tensor_assign(views[1], views[0]);
    CHECK(clamp_tensor_read(views[1], to, out, count));
    clamp_scope_end(ctx, NULL);
}

static bool is_identical(double actual, double expected)
{
    return isnan(expected) ? isnan(actual)
                           : actual == expected && !signbit(actual) == !signbit(expected);
}

LARGE_TEST(every_pattern_widens_exactly_and_comes_back)
{
    static uint16_t patterns[PATTERNS], back[PATTERNS], other[PATTERNS];
    static float wide[PATTERNS];
    for (unsigned bits = 0; bits < PATTERNS; bits++)
        patterns[bits] = (uint16_t)bits;

    for (clamp_dtype dtype = CLAMP_F16; dtype <= CLAMP_BF16; dtype++) {
        clamp_dtype other_dtype = dtype == CLAMP_F16 ? CLAMP_BF16 : CLAMP_F16;
        for (int step = 1; step <= 2; step++) {
            convert(dtype, patterns, CLAMP_F32, wide, PATTERNS, step);
            convert(CLAMP_F32, wide, dtype, back, PATTERNS, step);
            convert(dtype, patterns, other_dtype, other, PATTERNS, step);
            int wrong = 0;
            for (unsigned bits = 0; bits < PATTERNS; bits++) {
                double value = decode(bits, dtype);
                wrong += !is_identical(wide[bits], value);
                wrong += !is_identical(decode(back[bits], dtype), value);
                wrong += !is_identical(decode(other[bits], other_dtype),
                                       round_to_dtype(value, other_dtype));
            }
            CHECKF(wrong == 0, "%s, step %d: %d are wrong", clamp_dtype_name(dtype), step, wrong);
        }
    }
}

LARGE_TEST(every_tie_goes_to_even_and_its_neighbours_to_nearest)
{
    static float near_ties[3 * PATTERNS];
    static uint16_t expected[3 * PATTERNS], actual[3 * PATTERNS];
    for (clamp_dtype dtype = CLAMP_F16; dtype <= CLAMP_BF16; dtype++) {
        int64_t count = 0;
        for (unsigned bits = 0; bits < PATTERNS; bits++) {
            double inner = decode(bits, dtype), outer = decode(bits + 1, dtype);
            if (!isfinite(inner))
                continue;
            if (isinf(outer)) /* where the next value would be, had the exponent room */
                outer = 2 * inner - decode(bits - 1, dtype);
            float tie = (float)((inner + outer) / 2);
            near_ties[count] = nextafterf(tie, 0);
            expected[count++] = (uint16_t)bits;
            near_ties[count] = tie;
            expected[count++] = (uint16_t)(bits + bits % 2);
            near_ties[count] = nextafterf(tie, copysignf(INFINITY, tie));
            expected[count++] = (uint16_t)(bits + 1);
        }
        CHECK_EQ(count, 3 * (dtype == CLAMP_F16 ? 63488 : 65280));
        for (int step = 1; step <= 2; step++) {
            convert(CLAMP_F32, near_ties, dtype, actual, count, step);
            CHECKF(memcmp(actual, expected, (size_t)count * sizeof *actual) == 0, "%s, step %d",
                   clamp_dtype_name(dtype), step);
        }
    }
}

TEST(edges)
{
    CHECK_VALUES(VECTOR(CLAMP_F16, 65519, 65520, 0x1p-25, 2049, -1e30), 0, 65504, INFINITY, 0, 2048,
                 -INFINITY);
    CHECK_VALUES(VECTOR(CLAMP_BF16, 257, 259), 0, 256, 260);
}

/* Rounding by addition would carry these into infinity or zero. */
TEST(a_nan_stays_a_nan_whatever_its_payload)
{
    uint32_t nans[32];
    uint16_t narrow[32];
    for (int i = 0; i < 32; i++)
        nans[i] = (uint32_t[]){0x7f800001, 0xff800001, 0x7fffffff, 0xffffffff}[i % 4];
    for (clamp_dtype dtype = CLAMP_F16; dtype <= CLAMP_BF16; dtype++) {
        for (int step = 1; step <= 2; step++) {
            convert(CLAMP_F32, nans, dtype, narrow, 32, step);
            for (int i = 0; i < 32; i++)
                CHECK(isnan(decode(narrow[i], dtype)));
        }
    }
}

TEST(integers_truncate_saturate_and_copy_exactly)
{
    clamp_tensor *x = VECTOR(CLAMP_F32, -1.9, 1.9, 300, 1e20, -1e20, NAN);
    CHECK_VALUES(clamp_cast(x, CLAMP_I32), 0, -1, 1, 300, INT32_MAX, INT32_MIN, 0);
    CHECK_VALUES(clamp_cast(x, CLAMP_U8), 0, 0, 1, 255, 255, 0, 0);
    CHECK_VALUES(clamp_slice(VECTOR(CLAMP_I32, 16777217, 0, INT32_MAX), 0, 0, 3, 2), 0, 16777217,
                 INT32_MAX);
    CHECK_EQ(clamp_tensor_item(clamp_full(ctx, CLAMP_I32, CLAMP_SCALAR, 16777217)), 16777217);
}

TEST(a_frozen_parameters_master_is_rebuilt_from_16_bits)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_tensor *w = clamp_model_add_parameter(model, "w", VECTOR(CLAMP_F32, 1, 2049, 3, 1e5, 5));
    clamp_set_requires_grad(w, false);
    clamp_model_set_precision(model, CLAMP_F16, CLAMP_O2);
    CHECK_VALUES(w, 0, 1, 2048, 3, INFINITY, 5);
    CHECK_VALUES(clamp_master(w), 0, 1, 2049, 3, 1e5, 5);
}
