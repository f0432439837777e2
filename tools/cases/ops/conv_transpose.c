/* Transposed convolutions. */
#include "family.h"
#include "window.h"

static clamp_tensor *run_transpose(clamp_tensor **in, const void *args)
{
    int64_t rank = clamp_tensor_shape(in[1]).count - 2;
    return (rank == 1   ? clamp_conv_transpose1d
            : rank == 2 ? clamp_conv_transpose2d
                        : clamp_conv_transpose3d)(in[0], in[1], in[2], args);
}

struct transposed {
    struct array x, weight, bias, out;
    const clamp_conv_transpose_opts *opts;
    real *terms; /* room for one for each tap, and the bias */
};

/* Where in a plane of x the tap must start to land on the element at `place`; -1 if nowhere. */
static int64_t source_of(const struct transposed *t, int64_t place, int64_t tap)
{
    int rank = t->weight.rank - 2;
    int64_t index = 0, scale = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        int own = t->x.rank - rank + axis;
        int64_t kernel = t->weight.dims[2 + axis], stride = along(t->opts->stride, axis, 1);
        int64_t start = place % t->out.dims[own] + along(t->opts->padding, axis, 0) -
                        tap % kernel * along(t->opts->dilation, axis, 1);
        if (start < 0 || start % stride != 0 || start / stride >= t->x.dims[own])
            return -1;
        index += start / stride * scale;
        scale *= t->x.dims[own];
        place /= t->out.dims[own];
        tap /= kernel;
    }
    return index;
}

static real transposed_element(const void *data, int64_t i)
{
    const struct transposed *t = data;
    int first = t->x.rank - (t->weight.rank - 2);
    int64_t groups = t->opts->groups, inputs = t->weight.dims[0] / groups;
    int64_t outputs = t->weight.dims[1], taps = array_count_from(&t->weight, 2), count = 0;
    int64_t in_plane = array_count_from(&t->x, first), out_plane = array_count_from(&t->out, first);
    int64_t plane = i / out_plane, group = plane / outputs % groups;
    const real *x = t->x.data + plane / outputs * inputs * in_plane;
    const real *weight = t->weight.data + (group * inputs * outputs + plane % outputs) * taps;
    for (int64_t tap = 0; tap < taps && inputs > 0; tap++) {
        int64_t source = source_of(t, i % out_plane, tap);
        if (source >= 0)
            t->terms[count++] = r_dot(x + source, in_plane, weight + tap, outputs * taps, inputs);
    }
    if (t->bias.data)
        t->terms[count++] = t->bias.data[plane % (groups * outputs)];
    return r_sum(t->terms, count);
}

static struct array transpose_reference(const struct array *in, const void *args)
{
    const clamp_conv_transpose_opts *opts = args;
    struct array shape = in[0];
    int rank = in[1].rank - 2, first = shape.rank - rank;
    shape.dims[first - 1] = in[1].dims[1] * opts->groups;
    for (int axis = 0; axis < rank; axis++) {
        int64_t last = (shape.dims[first + axis] - 1) * along(opts->stride, axis, 1) +
                       (in[1].dims[2 + axis] - 1) * along(opts->dilation, axis, 1);
        shape.dims[first + axis] =
            last + 1 + along(opts->output_padding, axis, 0) - 2 * along(opts->padding, axis, 0);
    }
    struct transposed *t = scratch_new(1, sizeof *t);
    *t = (struct transposed){in[0], in[1], in[2], array_new(shape.rank, shape.dims), opts};
    t->terms = scratch_new(array_count_from(&in[1], 2) + 1, sizeof *t->terms);
    r_recompute(t->out.data, t->out.count, transposed_element, t);
    return t->out;
}

/* The second use of each input makes backward accumulate. */
static clamp_tensor *run_twice(clamp_tensor **in, const void *args)
{
    return clamp_mul_scalar(clamp_add(run_transpose(in, args), run_transpose(in, args)), 0.5);
}

#define OPTS CLAMP_CONV_TRANSPOSE_OPTS
#define TRANSPOSE(name, opts, ...)                                                                 \
    CASE("conv_transpose" name, run_transpose, transpose_reference, opts, {__VA_ARGS__})

static void small(struct visitor visitor)
{
    TRANSPOSE("2d", OPTS(.stride = D(2), .padding = D(1), .output_padding = D(1, 0)),
              VAR(2, 3, 2, 3), VAR(3, 2, 3, 3), VAR(2));
    TRANSPOSE("1d depthwise past the stride",
              OPTS(.output_padding = D(2), .dilation = D(3), .groups = 3), VAR(2, 3, 7),
              VAR(3, 1, 2), VAR(3));
}

/* An output padding as large as the stride leaves room for windows that x has no element for. */
static void past_the_stride(struct visitor visitor)
{
    const clamp_conv_transpose_opts *opts =
        OPTS(.padding = D(1), .output_padding = D(1, 2), .dilation = D(2, 3));
    TRANSPOSE("2d past the stride", opts, VAR(2, 3, 2, 3), VAR(3, 5, 3, 3), VAR(5));
    TRANSPOSE("2d shallow past the stride", opts, VAR(1, 3, 5, 11), VAR(3, 2, 2, 3), VAR(2));
    TRANSPOSE("2d strips past the stride", opts, VAR(1, 2, 5, 11), VAR(2, 4, 3, 3));
    TRANSPOSE("1d pointwise past the stride", OPTS(.output_padding = D(2), .dilation = D(3)),
              VAR(2, 3, 4), VAR(3, 2, 1), VAR(2));
}

static void large(struct visitor visitor)
{
    TRANSPOSE("3d",
              OPTS(.stride = D(1, 2, 3), .padding = D(1, 0, 2), .output_padding = D(0, 1, 2),
                   .dilation = D(2, 1, 2), .groups = 2),
              VAR(2, 4, 2, 3, 3), VAR(4, 3, 2, 3, 2), VAR(6));
    TRANSPOSE("2d no batch or bias", OPTS(.stride = D(2)), VAR(3, 4, 5), VAR(3, 2, 2, 2));
    TRANSPOSE("2d pointwise", OPTS(.groups = 1), VAR(2, 3, 4, 5), VAR(3, 2, 1, 1), VAR(2));
    TRANSPOSE("1d gaps", OPTS(.stride = D(5)), VAR(2, 2, 4), VAR(2, 3, 2), VAR(3));
    TRANSPOSE("1d mostly cut", OPTS(.padding = D(4)), VAR(2, 2, 8), VAR(2, 3, 2), VAR(3));
    TRANSPOSE("1d fixed input", OPTS(.groups = 1), FIXED_IN(-1, 1, 2, 2, 9), VAR(2, 3, 3), VAR(3));
    TRANSPOSE("1d fixed weight", OPTS(.groups = 1), VAR(2, 2, 9), FIXED_IN(-1, 1, 2, 3, 3));
    TRANSPOSE("1d no images", OPTS(.groups = 1), VAR(0, 2, 5), VAR(2, 3, 2), VAR(3));
    TRANSPOSE("1d no outputs", OPTS(.groups = 1), VAR(2, 2, 5), VAR(2, 0, 2), VAR(0));
    TRANSPOSE("1d no inputs", OPTS(.groups = 1), VAR(2, 0, 5), VAR(0, 3, 2), VAR(3));
    past_the_stride(visitor);
    CASE("conv_transpose1d accumulating", run_twice, transpose_reference, OPTS(.stride = D(2)),
         {VAR(2, 2, 5), VAR(2, 3, 3), VAR(3)}, .inner_roundings = 1);
    CASE("conv_transpose2d Winograd", run_transpose, transpose_reference, OPTS(.padding = D(0, 2)),
         {VAR(1, 17, 16, 18), VAR(17, 19, 3, 3), VAR(19)}, .dtypes = ONLY(CLAMP_F16));
    CASE("conv_transpose2d tiles", run_transpose, transpose_reference,
         OPTS(.stride = D(2), .padding = D(1)), {VAR(1, 2, 70, 61), VAR(2, 9, 4, 4), VAR(9)},
         .exact = true, .dtypes = ONLY(CLAMP_BF16));
}

static void selftest(struct visitor visitor)
{
    TRANSPOSE("2d", OPTS(.stride = D(2), .padding = D(1)), VAR(2, 4, 9, 11), VAR(4, 3, 4, 4),
              VAR(3));
}

static void bench(struct visitor visitor)
{
    TRANSPOSE("2d 2x2", OPTS(.stride = D(2)), VAR(4, 128, 28, 28), VAR(128, 64, 2, 2), VAR(64));
}

const struct case_family conv_transpose_cases = {"conv_transpose", "convolutions", small, large,
                                                 selftest,         bench};
