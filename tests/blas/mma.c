/* The tensor-core back end with its instructions emulated, and with the real ones too where the
 * card has them. */
#include "interop/own.h"

#include "blas/mma/product.h"
#include "blas/verify.h"
#include "device/sources.h"

/* The back end exists only in this shape. */
__attribute__((constructor)) static void prefer_the_gpu_shape(void)
{
    setenv("CLAMP_KERNELS", "gpu", 0);
}

/* In the other shape, all that there is to test is the refusal. */
static bool is_refused(void)
{
    if (ctx->device->shape.local_size >= MMA_LOCAL_SIZE)
        return false;
    gemm_epilogue_is_exact(ctx, mma_backend.run_emulated, CLAMP_F16, (struct gemm_size){1, 1, 1});
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "CLAMP_KERNELS=gpu");
    return true;
}

/* 1 for the emulation alone, 2 with the real instructions. */
static int forms_here(void)
{
    return is_refused() ? 0 : 1 + clamp_tuning_allows(ctx, "MMA=1");
}

/* ---- The instructions, one at a time ---- */

/* Lane i copies `counts[i]` elements to chunk i, and names chunk `rows[i]` to ldmatrix. */
static const char PROBE[] =
    "kernel void probe(const global ushort *source, const global int *counts,\n"
    "                  const global int *rows, const global uint4 *a, const global uint2 *b,\n"
    "                  int shift, int waits, int dtype, global uint4 *out, global uint *scratch)\n"
    "{\n"
    "    local uint4 chunks[MMA_LOCAL_SIZE];\n"
    "    const int i = local_id();\n"
    "    machine m;\n"
    "    machine_start(&m, scratch);\n"
    "    copy_async(&m, chunks, i, source + 8 * i + shift, counts[i]);\n"
    "    commit_copies(&m);\n"
    "    commit_copies(&m);\n"
    "    wait_for_copies(&m, chunks, waits ? 1 : 2);\n"
    "    barrier(CLK_LOCAL_MEM_FENCE);\n"
    "    out[i] = chunks[i];\n"
    "    out[MMA_LOCAL_SIZE + i] = load_matrices(&m, chunks, rows[i], false);\n"
    "    out[2 * MMA_LOCAL_SIZE + i] = load_matrices(&m, chunks, rows[i], true);\n"
    "    out[3 * MMA_LOCAL_SIZE + i] = as_uint4(multiply_add(&m, a[i], b[i], (float4)(1, 2, 3, 4), "
    "dtype));\n"
    "}\n";

enum { WARP = 32, POISON = 0x7fff };

struct probe {
    uint16_t source[MMA_LOCAL_SIZE + 1][8], a[MMA_LOCAL_SIZE][8], b[MMA_LOCAL_SIZE][4];
    int32_t counts[MMA_LOCAL_SIZE], rows[MMA_LOCAL_SIZE];
    int shift;
    bool skips_the_wait;
    struct {
        uint16_t copied[MMA_LOCAL_SIZE][8], plain[MMA_LOCAL_SIZE][8], transposed[MMA_LOCAL_SIZE][8];
        float sums[MMA_LOCAL_SIZE][4];
    } out;
};

static struct probe new_probe(void)
{
    struct probe probe = {0};
    for (int lane = 0; lane < MMA_LOCAL_SIZE; lane++) {
        probe.counts[lane] = 8;
        probe.rows[lane] = (lane * 37 + 11) % MMA_LOCAL_SIZE;
        for (int i = 0; i < 8; i++)
            probe.source[lane][i] = (uint16_t)(1 + 8 * lane + i);
    }
    return probe;
}

static struct arg bytes(const void *data, size_t size)
{
    clamp_tensor *tensor = tensor_new(ctx, CLAMP_U8, SHAPE((int64_t)size));
    tensor_upload(tensor, data);
    return arg_whole(tensor);
}

#define BYTES(array) bytes(array, sizeof(array))

static void run_probe(struct probe *probe, bool real, clamp_dtype dtype)
{
    /* A prelude comes before its file, so the headers are assembled into it. */
    char *common = source_assemble(ctx, "", "lib/common.h");
    char *types = source_assemble(ctx, common, "gemm/mma_types.h");
    char *headers = source_assemble(ctx, types, real ? "gemm/mma_ptx.h" : "gemm/mma_emulated.h");
    size_t size = strlen(headers) + sizeof PROBE;
    char *prelude = malloc(size);
    snprintf(prelude, size, "%s%s", headers, PROBE);
    clamp_tensor *out = tensor_new(ctx, CLAMP_U8, SHAPE(sizeof probe->out));
    LAUNCH(ctx,
           ((struct kernel_id){"gemm/mma_types.h", "probe", prelude_copy(ctx, prelude),
                               .local_size = MMA_LOCAL_SIZE}),
           grid_groups(1), BYTES(probe->source), BYTES(probe->counts), BYTES(probe->rows),
           BYTES(probe->a), BYTES(probe->b), arg_int(probe->shift), arg_int(!probe->skips_the_wait),
           arg_int(dtype), arg_whole(out),
           arg_whole(tensor_new(ctx, CLAMP_I32, SHAPE(MMA_LOCAL_SIZE, MMA_SHOWN_WORDS))));
    CHECK(tensor_download(out, &probe->out));
    free(common);
    free(types);
    free(headers);
    free(prelude);
}

/* Layouts as CUTLASS tabulates them (cute/atom/mma_traits_sm80.hpp and copy_traits_sm75.hpp), which
 * is not how the emulation works them out: each step of lane % 4, of lane / 4, and of each bit of
 * an element's number moves so far through the matrix. */
struct fragment_layout {
    int lane_low, lane_high, element_bits[3];
};

static const struct fragment_layout A_LAYOUT = {32, 1, {16, 8, 128}}; /* row + 16 * term */
static const struct fragment_layout B_LAYOUT = {16, 1, {8, 64}};      /* column + 8 * term */
static const struct fragment_layout C_LAYOUT = {32, 1, {16, 8}};      /* row + 16 * column */
static const struct fragment_layout PLAIN = {2, 8, {1, 64, 128}};     /* column + 8 * naming lane */
static const struct fragment_layout TRANSPOSED = {16, 1, {8, 64, 128}};

static int position(struct fragment_layout layout, int lane, int element)
{
    int at = lane % 4 * layout.lane_low + lane % WARP / 4 * layout.lane_high;
    for (int bit = 0; bit < 3; bit++)
        at += (element >> bit & 1) * layout.element_bits[bit];
    return at;
}

static uint16_t loaded(const struct probe *probe, struct fragment_layout layout, int lane,
                       int element)
{
    int at = position(layout, lane, element);
    return probe->source[probe->rows[lane / WARP * WARP + at / 8]][at % 8];
}

TEST(ldmatrix_has_the_hardwares_layout)
{
    for (int real = 0; real < forms_here(); real++) {
        struct probe probe = new_probe();
        run_probe(&probe, real, CLAMP_F16);
        int wrong = 0;
        for (int lane = 0; lane < MMA_LOCAL_SIZE; lane++)
            for (int i = 0; i < 8; i++)
                wrong += probe.out.plain[lane][i] != loaded(&probe, PLAIN, lane, i) ||
                         probe.out.transposed[lane][i] != loaded(&probe, TRANSPOSED, lane, i);
        CHECK_EQ(wrong, 0);
    }
}

/* Whole numbers from -8 to 7. */
static int integer_at(int64_t index)
{
    return (int)(hash_bytes(&index, sizeof index) >> 20 & 15) - 8;
}

static uint16_t bits_of(float value, clamp_dtype dtype)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (dtype == CLAMP_BF16 || value == 0)
        return (uint16_t)(bits >> 16);
    return (uint16_t)((bits >> 16 & 0x8000) | (((bits & 0x7fffffff) >> 13) - (112 << 10)));
}

static void check_mma(bool real, clamp_dtype dtype)
{
    enum { OF_B = 256, PER_WARP = 512 };
    struct probe probe = new_probe();
    for (int lane = 0; lane < MMA_LOCAL_SIZE; lane++) {
        int first = lane / WARP * PER_WARP;
        for (int i = 0; i < 8; i++)
            probe.a[lane][i] =
                bits_of((float)integer_at(first + position(A_LAYOUT, lane, i)), dtype);
        for (int i = 0; i < 4; i++)
            probe.b[lane][i] =
                bits_of((float)integer_at(first + OF_B + position(B_LAYOUT, lane, i)), dtype);
    }
    run_probe(&probe, real, dtype);
    int wrong = 0;
    for (int lane = 0; lane < MMA_LOCAL_SIZE; lane++) {
        for (int i = 0; i < 4; i++) {
            int first = lane / WARP * PER_WARP, at = position(C_LAYOUT, lane, i), sum = 1 + i;
            for (int k = 0; k < 16; k++)
                sum += integer_at(first + at % 16 + 16 * k) *
                       integer_at(first + OF_B + at / 16 + 8 * k);
            wrong += probe.out.sums[lane][i] != (float)sum;
        }
    }
    CHECK_EQ(wrong, 0);
}

TEST(mma_has_the_hardwares_layout)
{
    for (int real = 0; real < forms_here(); real++) {
        check_mma(real, CLAMP_F16);
        check_mma(real, CLAMP_BF16);
    }
}

TEST(a_short_copy_ends_in_zeros)
{
    for (int real = 0; real < forms_here(); real++) {
        struct probe probe = new_probe();
        for (int lane = 0; lane < MMA_LOCAL_SIZE; lane++)
            probe.counts[lane] = lane % 9;
        run_probe(&probe, real, CLAMP_F16);
        int wrong = 0;
        for (int lane = 0; lane < MMA_LOCAL_SIZE; lane++)
            for (int i = 0; i < 8; i++)
                wrong += probe.out.copied[lane][i] != (i < lane % 9 ? probe.source[lane][i] : 0);
        CHECK_EQ(wrong, 0);
    }
}

TEST(the_emulation_poisons_what_hardware_would_punish)
{
    if (is_refused())
        return;
    struct probe unwaited = new_probe(), misaligned = new_probe(), conflicting = new_probe();
    unwaited.skips_the_wait = true;
    run_probe(&unwaited, false, CLAMP_F16);
    CHECK_EQ(unwaited.out.copied[5][3], POISON);
    misaligned.shift = 4;
    run_probe(&misaligned, false, CLAMP_F16);
    CHECK_EQ(misaligned.out.copied[5][3], POISON);
    conflicting.rows[9] = conflicting.rows[8] ^ 8; /* two rows of the second matrix share banks */
    run_probe(&conflicting, false, CLAMP_F16);
    CHECK(conflicting.out.plain[0][0] != POISON && conflicting.out.plain[0][2] == POISON);
}

/* ---- Products ---- */

enum lie { BY_ROWS, BY_COLUMNS, GAPPED, SHIFTED, BROADCAST, LIES };

/* Whole numbers in a view with NaN all round it, and a copy of them on the host. */
struct matrix {
    clamp_tensor *view;
    double *values;
};

static struct matrix integers(clamp_dtype dtype, struct shape shape, enum lie lie, int seed)
{
    int64_t height = shape.dims[lie == BY_COLUMNS ? 2 : 1],
            width = shape.dims[lie == BY_COLUMNS ? 1 : 2];
    int64_t step = lie == GAPPED ? 2 : 1, batches = lie == BROADCAST ? 1 : shape.dims[0];
    int64_t pitch = lie == BROADCAST ? width : round_up(step * width + 1, MMA_CHUNK);
    int64_t count = batches * height * pitch, first = lie == SHIFTED;
    float *stored = malloc((size_t)count * sizeof *stored);
    for (int64_t i = 0; i < count; i++) {
        int64_t at = i % pitch - first;
        stored[i] =
            at >= 0 && at % step == 0 && at / step < width ? (float)integer_at(4 * i + seed) : NAN;
    }
    clamp_tensor *whole = tensor_new(ctx, CLAMP_F32, SHAPE(batches, height, pitch));
    tensor_upload(whole, stored);
    free(stored);
    clamp_tensor *view = tensor_slice(tensor_as(whole, dtype), 2, first, width, step);
    view = tensor_expand(lie == BY_COLUMNS ? tensor_transpose(view, 1, 2) : view, shape);
    return (struct matrix){view, values_of(view)};
}

enum { LARGE = 0, MEDIUM = MMA_HALF_M, SMALL = MMA_HALF_M | MMA_HALF_N };
#define PLAN(...) (&(const struct mma_plan){__VA_ARGS__})

/* The variant chooses the types, how each tensor lies, the bias and whether to accumulate. A NULL
 * plan is the library's own. */
static void check_product(bool real, int64_t batches, struct gemm_size size, int variant,
                          const struct mma_plan *plan)
{
    clamp_scope_begin(ctx, NULL);
    clamp_dtype dtype = variant % 2 ? CLAMP_BF16 : CLAMP_F16,
                out_dtype = variant % 3 ? dtype : CLAMP_F32;
    struct shape shape = SHAPE(batches, size.m, size.n);
    struct matrix a = integers(dtype, SHAPE(batches, size.m, size.k), variant % LIES, 0);
    struct matrix b = integers(dtype, SHAPE(batches, size.k, size.n), variant / LIES % LIES, 1);
    struct matrix out = integers(out_dtype, shape, variant % BROADCAST, 2);
    struct matrix bias = integers(CLAMP_F32, SHAPE(1, 1, size.n), BY_ROWS, 3);
    struct gemm gemm = {out.view, a.view, b.view, .alpha = 0.5};
    gemm.epilogue.bias = variant % 4 == 2 ? NULL : tensor_expand(bias.view, shape);
    gemm.epilogue.accumulate = variant % 7 < 3;
    mma_state(ctx)->forced = plan;
    (real ? mma_backend.run : mma_backend.run_emulated)(&gemm);
    mma_state(ctx)->forced = NULL;
    CHECKF(!strstr(test_log(), "using CLBlast"), "%s", test_log());

    double *actual = values_of(out.view);
    int wrong = 0;
    for (int64_t i = 0; i < shape_count(shape); i++) {
        int64_t column = i % size.n, row = i / size.n, batch = row / size.m;
        double sum = 0;
        for (int64_t k = 0; k < size.k; k++)
            sum += a.values[row * size.k + k] * b.values[(batch * size.k + k) * size.n + column];
        sum = gemm.alpha * sum + (gemm.epilogue.bias ? bias.values[column] : 0) +
              (gemm.epilogue.accumulate ? out.values[i] : 0);
        wrong += actual[i] != round_to_dtype(sum, out_dtype);
    }
    CHECKF(wrong == 0, "%d wrong of %lld rows, variant %d", wrong, (long long)size.m, variant);
    free(actual);
    free(a.values);
    free(b.values);
    free(out.values);
    free(bias.values);
    clamp_scope_end(ctx, NULL);
}

TEST(ragged_products_are_exact)
{
    for (int real = 0; real < forms_here(); real++) {
        /* A stage of a is used again. */
        check_product(real, 1, (struct gemm_size){67, 35, 69}, 0, PLAN(LARGE, 1));
        check_product(real, 1, (struct gemm_size){9, 65, 35}, 1 + LIES * BY_COLUMNS,
                      PLAN(SMALL, 2));
        check_product(real, 2, (struct gemm_size){3, 5, 7}, GAPPED + LIES * SHIFTED, NULL);
    }
}

LARGE_TEST(every_layout_is_exact)
{
    static const int tiles[] = {LARGE, MEDIUM, SMALL};
    for (int real = 0; real < forms_here(); real++) {
        for (int variant = 0; variant < LIES * LIES; variant++) {
            check_product(real, 1 + variant % 2, (struct gemm_size){131, 133, 165}, variant,
                          PLAN(tiles[variant % 3], 1 + variant % 4 / 3 * 2));
            check_product(
                real, 3,
                (struct gemm_size){1 + variant % 3, 1 + variant % 2 * 8, 1 + variant % 4 * 5},
                variant, NULL);
        }
        check_product(real, 1, (struct gemm_size){128, 256, 64}, 0, NULL);
        /* Past a band of work-groups. */
        check_product(real, 2, (struct gemm_size){577, 65, 3}, 1, PLAN(SMALL, 1));
    }
}

static uint64_t launches_for(struct gemm_size size)
{
    clamp_tensor *out = tensor_new(ctx, CLAMP_F32, SHAPE(size.m, size.n));
    const struct gemm gemm = {out, tensor_zeros(ctx, CLAMP_F16, SHAPE(size.m, size.k)),
                              tensor_zeros(ctx, CLAMP_F16, SHAPE(size.k, size.n)), .alpha = 1};
    uint64_t before = clamp_context_counters(ctx)->launches;
    mma_backend.run_emulated(&gemm);
    return clamp_context_counters(ctx)->launches - before;
}

LARGE_TEST(only_long_sums_on_few_tiles_are_split)
{
    if (is_refused())
        return;
    const clamp_device_info *real = ctx->device->info;
    clamp_device_info card = *real;
    card.compute_units = 132;
    ctx->device->info = &card;
    CHECK_EQ(launches_for((struct gemm_size){8, 8, 4096}), 2);
    CHECK_EQ(launches_for((struct gemm_size){8, 8, 256}), 1);
    ctx->device->info = real;
}

/* ---- The first-use tests ---- */

LARGE_TEST(the_emulation_passes_the_first_use_tests)
{
    static const int forms[] = {
        LARGE | MMA_A_TRANSPOSED,
        MEDIUM | MMA_B_TRANSPOSED | MMA_BF16,
        SMALL | MMA_B_GATHERED,
        MEDIUM | MMA_B_GATHERED | MMA_A_TRANSPOSED | MMA_B_TRANSPOSED,
    };
    for (size_t i = 0; i < COUNT_OF(forms) && !is_refused(); i++)
        CHECKF(mma_product_test(ctx, &(struct mma_program){MMA_GEMM, forms[i], true}), "form %d",
               forms[i]);
}

static enum { NO_FAULT, FLUSHES, SUMS_IN_HALF, FAULT_COUNT } fault;

static void run_with_fault(const struct gemm *gemm)
{
    struct gemm part = *gemm;
    if (fault == FLUSHES) {
        clamp_tensor *a = tensor_alias(gemm->a);
        part.a = clamp_mul(
            a, clamp_cast(clamp_compare_scalar(clamp_abs(a), CLAMP_GE, 0x1p-14), a->dtype));
    }
    if (fault == SUMS_IN_HALF)
        part.out = tensor_new(ctx, CLAMP_F16, gemm->out->shape);
    mma_backend.run_emulated(&part);
    if (fault == SUMS_IN_HALF)
        tensor_copy(gemm->out, part.out);
}

LARGE_TEST(the_first_use_test_notices_poor_arithmetic)
{
    for (fault = NO_FAULT; fault < FAULT_COUNT && !is_refused(); fault++) {
        CHECK_EQ(gemm_keeps_subnormals(ctx, run_with_fault), fault == NO_FAULT);
        CHECK_EQ(gemm_long_sums_are_close(ctx, run_with_fault, CLAMP_F16), fault != SUMS_IN_HALF);
    }
}

LARGE_TEST(matmul_takes_the_emulation_by_name)
{
    if (is_refused())
        return;
    CHECK(strcmp(clamp_matmul_path(ctx, CLAMP_F16), "mma-emulated") != 0);
    setenv("CLAMP_MATMUL", "mma-emulated", 1);
    clamp_tuning_set(ctx, "");
    CHECK(strcmp(clamp_matmul_path(ctx, CLAMP_F16), "mma-emulated") == 0);
    CHECK(strcmp(clamp_matmul_path(ctx, CLAMP_F32), "CLBlast") == 0);

    clamp_tensor *ones = tensor_expand(VECTOR(CLAMP_F16, 1), SHAPE(1, 4096));
    CHECK_VALUES(clamp_matmul(ones, clamp_transpose(ones, 0, 1)), 0, 4096); /* not summed in half */
    clamp_tensor *column = VALUES(CLAMP_BF16, CLAMP_DIMS(3, 1), NAN, INFINITY, 2);
    CHECK_VALUES(clamp_matmul(column, VALUES(CLAMP_BF16, CLAMP_DIMS(1, 1), -3)), 0, NAN, -INFINITY,
                 -6);

    /* The program's own memory may start anywhere. */
    static _Alignas(16) uint16_t host[1 + 8 * 8];
    cl_mem buffer = own_buffer(CL_MEM_USE_HOST_PTR, sizeof host - sizeof *host, host + 1);
    clamp_tensor *shifted = clamp_from_buffer(ctx, CLAMP_F16, CLAMP_DIMS(8, 8), buffer, 0);
    clamp_tensor_assign(shifted, VECTOR(CLAMP_F16, 2));
    CHECK(same_bits(clamp_matmul(shifted, shifted),
                    clamp_full(ctx, CLAMP_F16, CLAMP_DIMS(8, 8), 32)));
    clReleaseMemObject(buffer);
    unsetenv("CLAMP_MATMUL");
    clamp_tuning_set(ctx, "");
}
