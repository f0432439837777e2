/* Max and average pooling: settings, shapes and the choice of a method. */
#include "ops/families.h"
#include "ops/pool/method.h"

#include <clamp/ops/pool.h>
#include <clamp/ops/reduce.h>

static const struct method *const methods[] = {
    &pool_max_2x2.method,
    &pool_max_strips.method,
    &pool_general.method,
};

enum { ARGMAX };

/* The winning tap's number is saved in the smallest float type that holds it exactly. */
enum { MAX_TAPS_IN_F16 = 1 << 11, MAX_TAPS = 1 << 24 };

struct pool_attrs {
    struct window window;
    enum pool_kind kind;
    bool global; /* the window's one axis is all of the input's spatial axes */
};

/* A global pool has one output position per channel. Each plane is made an image of its own, so
 * that a vector is filled from several. */
static clamp_tensor *planes_of(const struct op_call *call, clamp_tensor *tensor)
{
    const struct pool_attrs *attrs = call->attrs;
    if (attrs->global)
        tensor = tensor_reshape(tensor, SHAPE(shape_product(tensor->shape, 0, 2), 1,
                                              shape_product(tensor->shape, 2, tensor->shape.rank)));
    return as_planes(tensor, attrs->window.rank, 1);
}

static bool check_window(const struct op_call *call)
{
    const struct pool_attrs *attrs = call->attrs;
    const struct window *window = &attrs->window;
    for (int axis = 0; axis < SPATIAL_AXES; axis++)
        if (window->padding[axis] > window->kernel[axis] / 2)
            return op_fail(call, "a padding of %lld is more than half the kernel of %lld",
                           (long long)window->padding[axis], (long long)window->kernel[axis]);
    return window_taps(window) <= MAX_TAPS ||
           op_fail(call, "a window holds at most %d elements. Pool in two steps", MAX_TAPS);
}

static void run(const struct op_call *call, struct pool_args args, enum window_direction direction)
{
    const struct pool_attrs *attrs = call->attrs;
    args.kind = attrs->kind;
    args.argmax = call->saved[ARGMAX];
    args.grid = window_grid(&attrs->window, args.image, args.out, direction, &args.windows);
    const struct pool_method *method = METHOD_FOR(call->ctx, methods, &args);
    (direction == TO_IMAGE ? method->backward : method->forward)(&args);
}

static void pool_forward(struct op_call *call)
{
    clamp_context *ctx = call->ctx;
    const struct pool_attrs *attrs = call->attrs;
    struct shape shape = SHAPE(tensor_dim(call->in[0], 0), tensor_dim(call->in[0], 1));
    if (!check_window(call) || (!attrs->global && !window_positions(call, &attrs->window, &shape)))
        return;
    call->out = tensor_new(ctx, call->dtype, shape);
    if (attrs->kind == POOL_MAX && call->recorded)
        call->saved[ARGMAX] = tensor_new(
            ctx, window_taps(&attrs->window) <= MAX_TAPS_IN_F16 ? CLAMP_F16 : CLAMP_F32, shape);

    struct pool_args args = {.image = planes_of(call, call->in[0])};
    args.out = planes_of(call, call->out);
    run(call, args, TO_POSITIONS);
}

static void pool_backward(struct op_call *call)
{
    if (!grad_wanted(call, 0))
        return;
    struct pool_args args = {0};
    args.image = planes_of(call, grad_total(call, 0, &args.accumulate));
    args.out = planes_of(call, tensor_contiguous(call->grad));
    run(call, args, TO_IMAGE);
}

#define POOL_OP(op_name)                                                                           \
    {                                                                                              \
        .name = op_name, .policy = OP_PLAIN, .is_bounded = true, .inputs = {{"input", IN_FLOAT}},  \
        .forward = pool_forward, .backward = pool_backward,                                        \
    }
static const struct op max_ops[] = {POOL_OP("max_pool1d"), POOL_OP("max_pool2d"),
                                    POOL_OP("max_pool3d")};
static const struct op avg_ops[] = {POOL_OP("avg_pool1d"), POOL_OP("avg_pool2d"),
                                    POOL_OP("avg_pool3d")};
static const struct op global_max_op = POOL_OP("global_max_pool");

static clamp_tensor *pool(const struct op *op, int rank, clamp_tensor *x, enum pool_kind kind,
                          struct window_settings settings, bool ceil_mode)
{
    struct pool_attrs attrs = {.kind = kind};
    if (settings.stride.count == 0)
        settings.stride = settings.kernel;
    window_read(clamp_tensor_context(x), op->name, rank, settings, &attrs.window);
    attrs.window.ceil_mode = ceil_mode;
    return DISPATCH(op, INPUTS(x), ATTRS(attrs));
}

static clamp_tensor *max_pool(int rank, clamp_tensor *x, clamp_dims kernel,
                              const clamp_max_pool_opts *given)
{
    const struct op *op = &max_ops[rank - 1];
    clamp_max_pool_opts opts = {CLAMP_MAX_POOL_DEFAULTS};
    options_read(clamp_tensor_context(x), op->name, &opts, given);
    return pool(op, rank, x, POOL_MAX,
                (struct window_settings){kernel, opts.stride, opts.padding, opts.dilation},
                opts.ceil_mode);
}

static clamp_tensor *avg_pool(int rank, clamp_tensor *x, clamp_dims kernel,
                              const clamp_avg_pool_opts *given)
{
    const struct op *op = &avg_ops[rank - 1];
    clamp_avg_pool_opts opts = {CLAMP_AVG_POOL_DEFAULTS};
    options_read(clamp_tensor_context(x), op->name, &opts, given);
    return pool(op, rank, x, opts.count_include_pad ? POOL_AVERAGE_PADDED : POOL_AVERAGE_INSIDE,
                (struct window_settings){kernel, opts.stride, opts.padding}, opts.ceil_mode);
}

clamp_tensor *clamp_max_pool1d(clamp_tensor *x, clamp_dims kernel, const clamp_max_pool_opts *opts)
{
    return max_pool(1, x, kernel, opts);
}

clamp_tensor *clamp_max_pool2d(clamp_tensor *x, clamp_dims kernel, const clamp_max_pool_opts *opts)
{
    return max_pool(2, x, kernel, opts);
}

clamp_tensor *clamp_max_pool3d(clamp_tensor *x, clamp_dims kernel, const clamp_max_pool_opts *opts)
{
    return max_pool(3, x, kernel, opts);
}

clamp_tensor *clamp_avg_pool1d(clamp_tensor *x, clamp_dims kernel, const clamp_avg_pool_opts *opts)
{
    return avg_pool(1, x, kernel, opts);
}

clamp_tensor *clamp_avg_pool2d(clamp_tensor *x, clamp_dims kernel, const clamp_avg_pool_opts *opts)
{
    return avg_pool(2, x, kernel, opts);
}

clamp_tensor *clamp_avg_pool3d(clamp_tensor *x, clamp_dims kernel, const clamp_avg_pool_opts *opts)
{
    return avg_pool(3, x, kernel, opts);
}

/* How many elements each channel of each image has. 0 on failure. */
static int64_t plane_size(const char *name, const clamp_tensor *x)
{
    clamp_context *ctx = clamp_tensor_context(x);
    if (!tensor_check(ctx, x, name))
        return 0;
    int64_t size = x->shape.rank > 2 ? shape_product(x->shape, 2, x->shape.rank) : 0;
    if (size == 0)
        fail(ctx, CLAMP_ERROR_ARGUMENT,
             "%s: the input must be [batch, channels, sizes...] with no size 0, but is %s", name,
             SHAPE_TEXT(x->shape));
    return size;
}

clamp_tensor *clamp_global_max_pool(clamp_tensor *x)
{
    struct pool_attrs attrs = {POINT_WINDOW, POOL_MAX, .global = true};
    attrs.window.rank = 1;
    attrs.window.kernel[SPATIAL_AXES - 1] = attrs.window.stride[SPATIAL_AXES - 1] =
        plane_size(global_max_op.name, x);
    return DISPATCH(&global_max_op, INPUTS(x), ATTRS(attrs));
}

clamp_tensor *clamp_global_avg_pool(clamp_tensor *x)
{
    static const int64_t spatial_axes[CLAMP_MAX_RANK - 2] = {2, 3, 4, 5};
    int rank = plane_size("global_avg_pool", x) > 0 ? x->shape.rank - 2 : 0;
    return clamp_mean(x, (clamp_dims){rank, spatial_axes}, false);
}

const struct op *const pool_ops[] = {&max_ops[0], &max_ops[1], &max_ops[2],    &avg_ops[0],
                                     &avg_ops[1], &avg_ops[2], &global_max_op, NULL};
