/* Checking a window's settings, and fitting it to an input. */
#include "ops/conv/window.h"

/* Keeps the kernels' coordinates within 32 bits. */
enum { MAX_SETTING = 1000000000 };

bool window_read_setting(clamp_context *ctx, const char *name, int rank, const char *setting,
                         clamp_dims given, int least, int64_t *values)
{
    if (given.count == 0)
        return true;
    if (!given.values)
        return fail(ctx, CLAMP_ERROR_ARGUMENT,
                    "%.200s: the %s has a count but no values. Write it as CLAMP_DIMS(%lld)", name,
                    setting, (long long)given.count);
    if (given.count != 1 && given.count != rank)
        return fail(ctx, CLAMP_ERROR_ARGUMENT,
                    "%.200s: the %s has %lld numbers. Give one, or one for each of %d spatial axes",
                    name, setting, (long long)given.count, rank);
    for (int i = 0; i < rank; i++) {
        int64_t value = given.values[given.count == 1 ? 0 : i];
        if (value < least || value > MAX_SETTING)
            return fail(ctx, CLAMP_ERROR_ARGUMENT, "%.200s: the %s must be from %d to %d, not %lld",
                        name, setting, least, MAX_SETTING, (long long)value);
        values[SPATIAL_AXES - rank + i] = value;
    }
    return true;
}

bool window_read(clamp_context *ctx, const char *name, int rank, struct window_settings settings,
                 struct window *window)
{
    *window = POINT_WINDOW;
    window->rank = rank;
    if (settings.kernel.count == 0)
        return fail(ctx, CLAMP_ERROR_ARGUMENT,
                    "%.200s: the kernel needs a size, such as CLAMP_DIMS(3)", name);
    return window_read_setting(ctx, name, rank, "kernel", settings.kernel, 1, window->kernel) &&
           window_read_setting(ctx, name, rank, "stride", settings.stride, 1, window->stride) &&
           window_read_setting(ctx, name, rank, "padding", settings.padding, 0, window->padding) &&
           window_read_setting(ctx, name, rank, "dilation", settings.dilation, 1, window->dilation);
}

static bool fit_axis(const struct op_call *call, const struct window *window, int axis,
                     int64_t *size)
{
    int input_axis = call->in[0]->shape.rank - SPATIAL_AXES + axis;
    int64_t stride = window->stride[axis], padding = window->padding[axis];
    int64_t padded = *size + 2 * padding;
    int64_t extent = window->dilation[axis] * (window->kernel[axis] - 1) + 1;
    int64_t room = padded - extent + (window->ceil_mode ? stride - 1 : 0);
    if (padded > CLAMP_MAX_ELEMENTS || extent > CLAMP_MAX_ELEMENTS)
        return op_fail(call, "the padding or dilation takes axis %d past the limit of %d elements",
                       input_axis, CLAMP_MAX_ELEMENTS);
    if (room < 0)
        return op_fail(call,
                       "the kernel spans %lld elements of axis %d, which has only %lld with its "
                       "padding. Use a smaller kernel or more padding",
                       (long long)extent, input_axis, (long long)padded);

    int64_t last = room / stride;
    bool starts_past_the_input = last * stride >= *size + padding;
    *size = window->ceil_mode && starts_past_the_input ? last : last + 1;
    return true;
}

bool window_check_input(const struct op_call *call, const struct window *window)
{
    static const char *const sizes[] = {"length", "height, width", "depth, height, width"};
    struct shape shape = call->in[0]->shape;
    if (shape.rank != window->rank + 1 && shape.rank != window->rank + 2)
        return op_fail(call, "the input must be [batch, channels, %s], with or without the batch",
                       sizes[window->rank - 1]);
    for (int axis = shape.rank - window->rank; axis < shape.rank; axis++)
        if (shape.dims[axis] == 0)
            return op_fail(call, "the input's axis %d is empty", axis);
    return true;
}

bool window_positions(const struct op_call *call, const struct window *window,
                      struct shape *positions)
{
    *positions = call->in[0]->shape;
    if (!window_check_input(call, window))
        return false;
    for (int back = 1; back <= window->rank; back++)
        if (!fit_axis(call, window, SPATIAL_AXES - back, &positions->dims[positions->rank - back]))
            return false;
    return true;
}
