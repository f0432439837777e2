/* Convolutions and unfold. */
#include "family.h"
#include "window.h"

clamp_tensor *run_conv(clamp_tensor **in, const void *args)
{
    int64_t rank = clamp_tensor_shape(in[1]).count - 2;
    return (rank == 1   ? clamp_conv1d
            : rank == 2 ? clamp_conv2d
                        : clamp_conv3d)(in[0], in[1], in[2], args);
}

struct convolution {
    struct array x, weight, bias;
    struct windows windows;
    int64_t groups;
    real *terms; /* room for one for each tap, and the bias */
};

static real conv_element(const void *data, int64_t i)
{
    const struct convolution *conv = data;
    const struct windows *windows = &conv->windows;
    int64_t outputs = conv->weight.dims[0], inputs = conv->weight.dims[1], taps = windows->taps;
    int64_t plane = i / windows->positions, output = plane % outputs, count = 0;
    const real *x = conv->x.data + plane / (outputs / conv->groups) * inputs * windows->plane;
    const real *weight = conv->weight.data + output * inputs * taps;
    const int32_t *sources = windows->sources + i % windows->positions * taps;
    for (int64_t tap = 0; tap < taps && inputs > 0; tap++)
        if (sources[tap] >= 0)
            conv->terms[count++] =
                r_dot(x + sources[tap], windows->plane, weight + tap, taps, inputs);
    if (conv->bias.data)
        conv->terms[count++] = conv->bias.data[output];
    return r_sum(conv->terms, count);
}

struct array conv_reference(const struct array *in, const void *args)
{
    const clamp_conv_opts *opts = args;
    int rank = in[1].rank - 2;
    struct geometry geometry = {
        rank, {rank, in[1].dims + 2}, opts->stride, opts->padding, opts->dilation};
    struct convolution *conv = scratch_new(1, sizeof *conv);
    *conv = (struct convolution){in[0], in[1], in[2], windows_over(&geometry, in, in[1].dims[0]),
                                 opts->groups};
    conv->terms = scratch_new(conv->windows.taps + 1, sizeof *conv->terms);
    r_recompute(conv->windows.out.data, conv->windows.out.count, conv_element, conv);
    return conv->windows.out;
}

/* The second use of each input makes backward accumulate. */
static clamp_tensor *run_conv_twice(clamp_tensor **in, const void *args)
{
    return clamp_mul_scalar(clamp_add(run_conv(in, args), run_conv(in, args)), 0.5);
}

static clamp_tensor *run_unfold(clamp_tensor **in, const void *args)
{
    const struct geometry *g = args;
    return clamp_unfold(
        in[0], g->kernel,
        CLAMP_UNFOLD_OPTS(.stride = g->stride, .padding = g->padding, .dilation = g->dilation));
}

static struct array unfold_reference(const struct array *in, const void *args)
{
    struct windows windows = windows_over(args, in, 0);
    int64_t taps = windows.taps, positions = windows.positions;
    struct array shape = *in;
    shape.dims[in->rank - 3] *= taps;
    shape.dims[in->rank - 2] = positions;
    struct array out = array_new(in->rank - 1, shape.dims);
    for (int64_t i = 0; i < out.count; i++) {
        int32_t source = windows.sources[i % positions * taps + i / positions % taps];
        if (source >= 0)
            out.data[i] = in->data[i / positions / taps * windows.plane + source];
    }
    return out;
}

#define OPTS CLAMP_CONV_OPTS
#define CONV(name, opts, ...) CASE(name, run_conv, conv_reference, opts, {__VA_ARGS__})
#define EXACT(name, dtype, x, weight, opts)                                                        \
    CASE(name, run_conv, conv_reference, opts,                                                     \
         {{VARIABLE, -2, 3, x}, {VARIABLE, -2, 3, weight}, VAR_IN(-2, 3, (weight).values[0])},     \
         .exact = true, .dtypes = ONLY(dtype))

/* After the input come the kernel, stride, padding and dilation. */
#define UNFOLD(name, input, ...)                                                                   \
    CASE(name, run_unfold, unfold_reference, &(struct geometry){2, __VA_ARGS__}, {input})

/* On a CPU, 16-bit 3 x 3 convolutions with enough channels and tiles take Winograd's method. */
#define WINOGRAD(dtype, opts, ...)                                                                 \
    CASE("conv2d Winograd", run_conv, conv_reference, opts, {__VA_ARGS__}, .dtypes = ONLY(dtype))

static void small(struct visitor visitor)
{
    CONV("conv2d", OPTS(.padding = D(1)), VAR(2, 9, 3, 5), VAR(8, 9, 3, 3), VAR(8));
    CONV("conv1d", OPTS(.stride = D(2), .padding = D(3), .dilation = D(3), .groups = 2),
         VAR(2, 4, 21), VAR(6, 2, 3), VAR(6));
    CONV("conv2d depthwise", OPTS(.stride = D(2, 1), .padding = D(1), .groups = 9), VAR(2, 9, 4, 9),
         VAR(9, 1, 3, 3), VAR(9));
    CONV("conv2d shallow", OPTS(.padding = D(1)), VAR(1, 2, 4, 11), VAR(3, 2, 3, 3), VAR(3));
    WINOGRAD(CLAMP_BF16, OPTS(.padding = D(1)), VAR(1, 16, 16, 15), VAR(16, 16, 3, 3), VAR(16));
    UNFOLD("unfold", VAR(2, 3, 5, 6), D(2, 3), D(2, 1), D(1), D(1, 2));
    UNFOLD("unfold strips", VAR(1, 2, 5, 10), D(2, 3));
    UNFOLD("unfold no batch", VAR(9, 4, 4), D(2));
    UNFOLD("unfold one patch", VAR(2, 9, 1, 1), D(1));
    UNFOLD("unfold no images", VAR(0, 2, 4, 4), D(3));
}

/* On a CPU, planes of 4 x 8 or more with a stride of 1 along rows have kernels of their own: direct
 * ones for up to 32 terms in each sum ("shallow"), and others for im2col. */
static void strips(struct visitor visitor)
{
    uint64_t random = 0;
    for (int i = 0; i < 12; i++)
        CONV("conv2d shallow",
             OPTS(.stride = D(1 + BELOW(3), 1), .padding = D(BELOW(4), BELOW(10)),
                  .dilation = D(1 + BELOW(2), 1 + BELOW(2)), .groups = 1 + i % 2),
             VAR(1 + BELOW(2), 1 + i % 2, i ? 14 + BELOW(3) : 101, 12 + BELOW(6)),
             VAR(4, 1, 1 + BELOW(3), 1 + BELOW(3)), VAR(4));
    CONV("conv2d strips", OPTS(.stride = D(2, 1), .padding = D(2, 3), .dilation = D(1, 2)),
         VAR(1, 4, 8, 10), VAR(2, 4, 3, 3), VAR(2));
    CONV("conv3d volume strips", OPTS(.padding = D(1)), VAR(1, 2, 2, 4, 9), VAR(1, 2, 3, 3, 3));
    CONV("conv3d shallow volume", OPTS(.stride = D(2, 1, 1), .padding = D(1)), VAR(1, 1, 4, 4, 9),
         VAR(2, 1, 3, 2, 3));
    CASE("conv2d accumulating strips", run_conv_twice, conv_reference, OPTS(.padding = D(1)),
         {VAR(1, 2, 4, 11), VAR(2, 2, 3, 3)}, .inner_roundings = 1);
}

static void winograd(struct visitor visitor)
{
    WINOGRAD(CLAMP_F16, OPTS(.padding = D(0, 2)), VAR(3, 17, 9, 13), VAR(19, 17, 3, 3), VAR(19));
    WINOGRAD(CLAMP_F16, OPTS(.padding = D(2, 0)), VAR(33, 16, 2, 6), VAR(16, 16, 3, 3));
}

static void tiles_and_slices(struct visitor visitor)
{
    EXACT("conv2d images", CLAMP_F16, D(23, 70, 14, 14), D(5, 70, 3, 3), OPTS(.padding = D(1)));
    EXACT("conv3d depths", CLAMP_BF16, D(2, 8, 21, 20, 19), D(3, 8, 3, 3, 3),
          OPTS(.padding = D(1)));
    EXACT("conv3d rows", CLAMP_F32, D(2, 8, 4, 151, 130), D(2, 8, 2, 4, 4),
          OPTS(.stride = D(2), .padding = D(1, 5, 0), .dilation = D(1, 3, 1)));
    EXACT("conv2d parts of rows", CLAMP_F16, D(1, 40, 2, 30001), D(4, 20, 2, 7),
          OPTS(.stride = D(1, 3), .padding = D(1, 2), .dilation = D(1, 2), .groups = 2));
    EXACT("conv1d tiles of padding", CLAMP_F32, D(2, 32, 50), D(2, 32, 8),
          OPTS(.stride = D(2), .padding = D(20001)));
    EXACT("conv1d long kernel", CLAMP_F32, D(2, 3, 3000), D(2, 3, 1100), OPTS(.groups = 1));
    EXACT("conv2d depthwise", CLAMP_F16, D(3, 19, 61, 50), D(19, 1, 5, 5),
          OPTS(.padding = D(2), .groups = 19));
    EXACT("conv2d deepest shallow", CLAMP_F16, D(3, 4, 37, 29), D(10, 2, 4, 4),
          OPTS(.padding = D(2, 9), .groups = 2));
    for (int64_t i = 0; i < 6; i++)
        EXACT("conv2d strips", CLAMP_F16, D(2, 11, 14 + 11 * i, 12 + i), D(3, 11, 1 + i % 3, 3),
              OPTS(.stride = D(1 + i % 3, 1), .padding = D(i, 2 * i), .dilation = D(2, 1 + i % 2)));
    EXACT("conv2d many outputs", CLAMP_BF16, D(9, 3, 20, 20), D(300, 3, 1, 1), OPTS(.groups = 1));
}

static void large(struct visitor visitor)
{
    CONV("conv3d", OPTS(.stride = D(1, 2, 3), .padding = D(1, 0, 2), .dilation = D(2, 1, 2)),
         VAR(2, 2, 4, 5, 7), VAR(3, 2, 2, 3, 3), VAR(3));
    CONV("conv2d no batch or bias", OPTS(.groups = 1), VAR(3, 4, 13), VAR(2, 3, 2, 3));
    CONV("conv2d multiplier", OPTS(.padding = D(1), .groups = 10), VAR(1, 10, 4, 4),
         VAR(20, 1, 3, 3), VAR(20));
    CONV("conv3d depthwise",
         OPTS(.stride = D(1, 2, 3), .padding = D(1), .dilation = D(2, 1, 2), .groups = 3),
         VAR(2, 3, 4, 5, 7), VAR(3, 1, 2, 3, 3));
    CONV("conv2d patches", OPTS(.stride = D(4)), VAR(2, 3, 9, 8), VAR(5, 3, 4, 4), VAR(5));
    CONV("conv1d gaps", OPTS(.stride = D(6), .dilation = D(4)), VAR(2, 2, 40), VAR(2, 2, 5));
    CONV("conv1d stride past the end", OPTS(.stride = D(9), .padding = D(2)), VAR(3, 2, 3),
         VAR(2, 2, 4));
    CONV("conv2d mostly padding", OPTS(.padding = D(3)), VAR(1, 1, 1, 1), VAR(2, 1, 2, 2), VAR(2));
    CONV("conv2d one position", OPTS(.groups = 2), VAR(3, 18, 1, 1), VAR(20, 9, 1, 1), VAR(20));
    CONV("conv1d fixed input", OPTS(.groups = 1), FIXED_IN(-1, 1, 2, 2, 9), VAR(3, 2, 3), VAR(3));
    CONV("conv1d fixed weight", OPTS(.groups = 1), VAR(2, 2, 9), FIXED_IN(-1, 1, 3, 2, 3));
    CONV("conv1d no images", OPTS(.groups = 1), VAR(0, 2, 5), VAR(3, 2, 2), VAR(3));
    CONV("conv1d no outputs", OPTS(.groups = 1), VAR(2, 2, 5), VAR(0, 2, 2), VAR(0));
    CONV("conv1d no inputs", OPTS(.groups = 1), VAR(2, 0, 5), VAR(3, 0, 2), VAR(3));
    CONV("conv1d nothing to add", OPTS(.groups = 1), VAR(2, 0, 5), VAR(3, 0, 2));
    strips(visitor);
    winograd(visitor);
    tiles_and_slices(visitor);
}

static void selftest(struct visitor visitor)
{
    const struct case_input x = VAR(2, 4, 17, 21);
    CONV("conv2d", OPTS(.padding = D(1)), x, VAR(4, 4, 3, 3), VAR(4));
    CONV("conv2d strided", OPTS(.stride = D(2), .padding = D(1)), x, VAR(4, 4, 3, 3), VAR(4));
    CONV("conv2d grouped", OPTS(.padding = D(1), .groups = 2), x, VAR(4, 2, 3, 3), VAR(4));
    CONV("conv2d depthwise", OPTS(.padding = D(1), .groups = 4), x, VAR(4, 1, 3, 3), VAR(4));
    WINOGRAD(CLAMP_F16, OPTS(.padding = D(1)), VAR(2, 17, 11, 11), VAR(18, 17, 3, 3), VAR(18));
    CASE("conv2d wide", run_conv, conv_reference, OPTS(.stride = D(2), .padding = D(1)),
         {VAR(3, 17, 9, 19), VAR(18, 17, 3, 3), VAR(18)}, .dtypes = ONLY(CLAMP_BF16));
}

static void bench(struct visitor visitor)
{
    CONV("conv2d 7x7", OPTS(.stride = D(2), .padding = D(3)), FIXED_IN(-2, 2, 4, 3, 224, 224),
         VAR(64, 3, 7, 7));
    CONV("conv2d 3x3", OPTS(.padding = D(1)), VAR(4, 64, 56, 56), VAR(64, 64, 3, 3));
    CONV("conv2d 1x1", OPTS(.groups = 1), VAR(4, 256, 28, 28), VAR(128, 256, 1, 1));
    CONV("conv2d depthwise", OPTS(.padding = D(1), .groups = 144), VAR(4, 144, 56, 56),
         VAR(144, 1, 3, 3));
}

const struct case_family conv_cases = {"conv", "convolutions", small, large, selftest, bench};
