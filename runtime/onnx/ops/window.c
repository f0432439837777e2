/* Convolution and pooling. Ours pad both ends alike, so any other padding is made beforehand. */
#include "onnx/ops/ops.h"
#include "onnx/torch.h"

#include <math.h>

enum { MAX_SPATIAL = 3 };

struct geometry {
    int count; /* of spatial axes; 0 after an error */
    int64_t size[MAX_SPATIAL], kernel[MAX_SPATIAL], stride[MAX_SPATIAL], dilation[MAX_SPATIAL];
    int64_t before[MAX_SPATIAL], after[MAX_SPATIAL];
};

#define PER_AXIS(geometry, field) ((clamp_dims){(geometry).count, (geometry).field})

/* Fills `to` from a list with `groups` numbers for each axis, which are `least` if it is empty. */
static void read_setting(const struct step *step, const char *name, int count, int group,
                         int groups, int64_t least, int64_t *to)
{
    const clamp_dims list = step_ints(step, name);
    for (int i = 0; i < count; i++) {
        to[i] = list.count == (int64_t)groups * count ? list.values[group * count + i] : least;
        if ((list.count > 0 && list.count != (int64_t)groups * count) || to[i] < least ||
            to[i] > INT32_MAX) {
            step_fail(step, "its %s do not suit %s", name, SHAPE_TEXT(step->in[0]->shape));
            to[i] = least;
        }
    }
}

static int64_t span_of(const struct geometry *g, int i)
{
    return (g->kernel[i] - 1) * g->dilation[i] + 1;
}

static bool pads_to_same(const struct step *step)
{
    return step_is(step, "auto_pad", "SAME_UPPER") || step_is(step, "auto_pad", "SAME_LOWER");
}

static void share_padding(const struct step *step, struct geometry *g, int i, int64_t total)
{
    const int64_t half = total >= 0 ? total / 2 : -((1 - total) / 2);
    g->before[i] = step_is(step, "auto_pad", "SAME_UPPER") ? half : total - half;
    g->after[i] = total - g->before[i];
}

/* `weight` is NULL for a pool. */
static struct geometry geometry_of(const struct step *step, const struct value *weight)
{
    const struct shape shape = step->in[0]->shape;
    struct geometry g = {shape.rank - 2};
    if (g.count < 1 || g.count > MAX_SPATIAL || (weight && weight->shape.rank != shape.rank)) {
        step_fail(step,
                  "%s does not have the batch, the channels and 1 to %d further axes that it takes",
                  SHAPE_TEXT(shape), MAX_SPATIAL);
        return (struct geometry){0};
    }
    read_setting(step, "kernel_shape", g.count, 0, 1, 1, g.kernel);
    read_setting(step, "strides", g.count, 0, 1, 1, g.stride);
    read_setting(step, "dilations", g.count, 0, 1, 1, g.dilation);
    read_setting(step, "pads", g.count, 0, 2, 0, g.before);
    read_setting(step, "pads", g.count, 1, 2, 0, g.after);
    for (int i = 0; i < g.count; i++) {
        g.size[i] = shape.dims[2 + i];
        g.kernel[i] = weight ? weight->shape.dims[2 + i] : g.kernel[i];
        const int64_t last_start = (ceil_div(g.size[i], g.stride[i]) - 1) * g.stride[i];
        if (pads_to_same(step))
            share_padding(step, &g, i, max64(last_start + span_of(&g, i) - g.size[i], 0));
    }
    return clamp_ok(step->ctx) ? g : (struct geometry){0};
}

static bool is_symmetric(const struct geometry *g, bool within_half_a_kernel)
{
    for (int i = 0; i < g->count; i++)
        if (g->before[i] != g->after[i] || g->before[i] < 0 ||
            (within_half_a_kernel && g->before[i] > g->kernel[i] / 2))
            return false;
    return true;
}

static struct value *padded(struct value *x, const struct geometry *g, int sign, double fill)
{
    for (int i = 0; i < g->count; i++)
        x = value_pad(x, 2 + i, sign * g->before[i], sign * g->after[i],
                      host_scalar(x->ctx, ONNX_FLOAT, fill));
    return x;
}

/* PyTorch exports zeros for a missing one. */
static clamp_tensor *bias_of(const struct step *step)
{
    double number;
    return step->in[2] && value_is_uniform(step->in[2], &number) && number == 0
               ? NULL
               : step_tensor(step, 2);
}

static struct value *conv(const struct step *step)
{
    static clamp_tensor *(*const convs[])(clamp_tensor *, clamp_tensor *, clamp_tensor *,
                                          const clamp_conv_opts *) = {clamp_conv1d, clamp_conv2d,
                                                                      clamp_conv3d};
    const struct geometry g = geometry_of(step, step->in[1]);
    if (g.count == 0)
        return value_placeholder();
    const bool pads = is_symmetric(&g, false);
    return step_result(
        step, convs[g.count - 1](value_tensor(pads ? step->in[0] : padded(step->in[0], &g, 1, 0)),
                                 step_tensor(step, 1), bias_of(step),
                                 CLAMP_CONV_OPTS(.stride = PER_AXIS(g, stride),
                                                 .dilation = PER_AXIS(g, dilation),
                                                 .padding = {pads ? g.count : 0, g.before},
                                                 .groups = step_int(step, "group", 1))));
}

static struct value *conv_transpose(const struct step *step)
{
    static clamp_tensor *(*const convs[])(clamp_tensor *, clamp_tensor *, clamp_tensor *,
                                          const clamp_conv_transpose_opts *) = {
        clamp_conv_transpose1d, clamp_conv_transpose2d, clamp_conv_transpose3d};
    struct geometry g = geometry_of(step, step->in[1]);
    int64_t extra[MAX_SPATIAL], wanted[MAX_SPATIAL];
    read_setting(step, "output_padding", g.count, 0, 1, 0, extra);
    read_setting(step, "output_shape", g.count, 0, 1, 0, wanted);
    if (g.count == 0 || !clamp_ok(step->ctx))
        return value_placeholder();
    for (int i = 0; i < g.count; i++) {
        const int64_t whole = (g.size[i] - 1) * g.stride[i] + span_of(&g, i) + extra[i];
        if (wanted[i] > 0 && wanted[i] > whole)
            g.before[i] = 0, g.after[i] = whole - wanted[i];
        else if (wanted[i] > 0 || pads_to_same(step))
            share_padding(step, &g, i,
                          whole - (wanted[i] > 0 ? wanted[i] : g.size[i] * g.stride[i]));
    }
    const bool crops = is_symmetric(&g, false);
    clamp_tensor *bias = bias_of(step);
    struct value *y = step_result(
        step,
        convs[g.count - 1](step_tensor(step, 0), step_tensor(step, 1), crops ? bias : NULL,
                           CLAMP_CONV_TRANSPOSE_OPTS(.stride = PER_AXIS(g, stride),
                                                     .dilation = PER_AXIS(g, dilation),
                                                     .padding = {crops ? g.count : 0, g.before},
                                                     .output_padding = {g.count, extra},
                                                     .groups = step_int(step, "group", 1))));
    if (crops)
        return y;
    y = padded(y, &g, -1, 0);
    const int64_t per_channel[] = {-1, 1, 1, 1};
    return bias ? step_result(
                      step, clamp_add(value_tensor(y),
                                      clamp_reshape(bias, (clamp_dims){g.count + 1, per_channel})))
                : y;
}

/* With ceil_mode, no window starts in the padding after the end. */
static struct value *without_late_windows(struct value *y, const struct geometry *g)
{
    for (int i = 0; i < g->count && clamp_ok(y->ctx); i++)
        y = value_slice(
            y, 2 + i, 0,
            min64(y->shape.dims[2 + i], ceil_div(g->before[i] + g->size[i], g->stride[i])), 1);
    return y;
}

static struct value *max_pool(const struct step *step)
{
    static clamp_tensor *(*const pools[])(clamp_tensor *, clamp_dims,
                                          const clamp_max_pool_opts *) = {
        clamp_max_pool1d, clamp_max_pool2d, clamp_max_pool3d};
    const struct geometry g = geometry_of(step, NULL);
    if (g.count == 0)
        return value_placeholder();
    const int type = step->in[0]->type;
    const bool pads = is_symmetric(&g, true),
               rounds_up = step_int(step, "ceil_mode", 0) && !pads_to_same(step);
    struct value *x = onnx_is_float(type) ? step->in[0] : value_cast(step->in[0], ONNX_FLOAT);
    struct value *y = value_of_tensor(
        x->type, pools[g.count - 1](value_tensor(pads ? x : padded(x, &g, 1, -INFINITY)),
                                    PER_AXIS(g, kernel),
                                    CLAMP_MAX_POOL_OPTS(.stride = PER_AXIS(g, stride),
                                                        .dilation = PER_AXIS(g, dilation),
                                                        .padding = {pads ? g.count : 0, g.before},
                                                        .ceil_mode = rounds_up)));
    return value_cast(rounds_up ? without_late_windows(y, &g) : y, type);
}

static struct value *average_pool(const struct step *step)
{
    static clamp_tensor *(*const pools[])(clamp_tensor *, clamp_dims,
                                          const clamp_avg_pool_opts *) = {
        clamp_avg_pool1d, clamp_avg_pool2d, clamp_avg_pool3d};
    const struct geometry g = geometry_of(step, NULL);
    if (g.count == 0)
        return value_placeholder();
    struct value *x = step->in[0];
    const bool pads = is_symmetric(&g, true);
    const clamp_avg_pool_opts opts = {CLAMP_AVG_POOL_DEFAULTS, .stride = PER_AXIS(g, stride),
                                      .padding = {pads ? g.count : 0, g.before},
                                      .ceil_mode =
                                          step_int(step, "ceil_mode", 0) && !pads_to_same(step),
                                      .count_include_pad = step_int(step, "count_include_pad", 0)};
    clamp_tensor *y = pools[g.count - 1](value_tensor(pads ? x : padded(x, &g, 1, 0)),
                                         PER_AXIS(g, kernel), &opts);
    if (!pads && !opts.count_include_pad) {
        struct shape plane = x->shape;
        plane.dims[0] = plane.dims[1] = 1;
        struct value *inside =
            padded(value_expand(host_scalar(step->ctx, ONNX_FLOAT, 1), plane), &g, 1, 0);
        y = clamp_div(y, pools[g.count - 1](value_tensor(inside), PER_AXIS(g, kernel), &opts));
    }
    return opts.ceil_mode ? without_late_windows(step_result(step, y), &g) : step_result(step, y);
}

/* The exporter leaves the divisor out. */
static bool supports_average_pool(const struct graph_node *node, struct text *why)
{
    const bool divides = (torch_call_is(node, "avg_pool2d") || torch_call_is(node, "avg_pool3d")) &&
                         torch_argument(node, 6, "divisor_override", 0) != 0;
    if (divides)
        text_add(why, " with divisor_override");
    return !divides;
}

static struct value *global_pool(const struct step *step)
{
    static const int64_t spatial[] = {2, 3, 4, 5};
    const clamp_dims axes = {step->in[0]->shape.rank - 2, spatial};
    if (axes.count < 1)
        return step_fail(step, "%s has nothing to pool", SHAPE_TEXT(step->in[0]->shape));
    return step_result(step, (node_is(step->node, "GlobalMaxPool") ? clamp_max : clamp_mean)(
                                 step_tensor(step, 0), axes, true));
}

#define WINDOW "kernel_shape strides pads auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER "

const struct onnx_op onnx_window_ops[] = {
    {"Conv", conv, 2, 1, 0, WINDOW "dilations group", .factors = INPUT_BIT(1)},
    {"ConvTranspose", conv_transpose, 2, 1, 0, WINDOW "dilations group output_padding output_shape",
     .factors = INPUT_BIT(1)},
    {"MaxPool", max_pool, 1, .attributes = WINDOW "dilations ceil_mode storage_order"},
    {"AveragePool", average_pool, 1, .attributes = WINDOW "dilations=1 ceil_mode count_include_pad",
     .supports = supports_average_pool},
    {"GlobalAveragePool", global_pool, 1},
    {"GlobalMaxPool", global_pool, 1},
    {0},
};
