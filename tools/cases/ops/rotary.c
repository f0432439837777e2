/* The inputs are x, the positions, and perhaps the frequencies. */
#include "family.h"

static clamp_tensor *run_rotary(clamp_tensor **in, const void *args)
{
    clamp_rotary_opts opts = *(const clamp_rotary_opts *)args;
    opts.frequencies = in[2];
    return clamp_rotary(in[0], in[1], &opts);
}

static struct array rotary_reference(const struct array *in, const void *args)
{
    const clamp_rotary_opts *opts = args;
    struct array out = array_new(in->rank, in->dims);
    int64_t size = in->dims[in->rank - 1], pairs = (opts->features ? opts->features : size) / 2;
    memcpy(out.data, in->data, (size_t)in->count * sizeof *out.data);
    for (int64_t row = 0, at[CLAMP_MAX_RANK]; row < in->count; row += size) {
        array_coordinates(in, row, at);
        double position = array_at(&in[1], in->rank - 1, at)->value;
        for (int64_t pair = 0; pair < pairs; pair++) {
            double angle = position * (in[2].data ? in[2].data[pair].value
                                                  : pow(opts->base, -(double)pair / (double)pairs));
            int64_t first = row + (opts->interleaved ? 2 * pair : pair);
            int64_t second = first + (opts->interleaved ? 1 : pairs);
            real a = in->data[first], b = in->data[second];
            out.data[first] = r_sub(r_mul(a, K(cos(angle))), r_mul(b, K(sin(angle))));
            out.data[second] = r_add(r_mul(b, K(cos(angle))), r_mul(a, K(sin(angle))));
        }
    }
    return out;
}

#define ROTARY(opts, ...) CASE("rotary", run_rotary, rotary_reference, opts, {__VA_ARGS__})

static void small(struct visitor visitor)
{
    ROTARY(CLAMP_ROTARY_OPTS(.base = 100), VAR(2, 3, 38), INDICES_BELOW(9, 3));
    ROTARY(CLAMP_ROTARY_OPTS(.features = 4, .interleaved = 1), VAR(3, 2, 7),
           INDICES_BELOW(9, 3, 1));
}

static clamp_tensor *quarters(clamp_context *ctx, clamp_dims shape)
{
    return clamp_arange(ctx, CLAMP_F32, 1, 1 - (double)shape.values[0] / 4, -0.25);
}

static void large(struct visitor visitor)
{
    /* These angles are exact in fp32, and far past what 16 bits tell apart. */
    ROTARY(CLAMP_ROTARY_OPTS(.features = 8), VAR(50, 9), INDICES_BELOW(100000, 50),
           {FIXED, .shape = D(4), .make = quarters});
    ROTARY(CLAMP_ROTARY_OPTS(.features = 0), VAR(0, 4), INDICES_BELOW(9, 1));
    ROTARY(CLAMP_ROTARY_OPTS(.features = 0), VAR(2), {FIXED, -2, 2, CLAMP_SCALAR});
}

static void selftest(struct visitor visitor)
{
    ROTARY(CLAMP_ROTARY_OPTS(.base = 1e5), VAR(3, 37, 70), INDICES_BELOW(9, 37));
}

static void bench(struct visitor visitor)
{
    ROTARY(CLAMP_ROTARY_OPTS(.base = 1e5), VAR(12, 1024, 64), INDICES_BELOW(1024, 1024));
}

const struct case_family rotary_cases = {"rotary", "attention", small, large, selftest, bench};
