#include "blas/im2col/tiles.h"

/* With fewer positions than this, a product is not worth its launch. */
enum { MIN_TILE_POSITIONS = 256 };

/* The length of the fewest even parts that are no longer than `limit`, or 1. */
static int64_t part_length(int64_t total, int64_t limit)
{
    return ceil_div(total, ceil_div(total, max64(limit, 1)));
}

static int next_position_axis(int axis)
{
    return axis == IMAGE_AXIS ? FIRST_SPATIAL_AXIS : axis + 1;
}

static void plan_tiles(struct tiling *plan, int64_t most_positions)
{
    plan->tiles = 1;
    for (plan->axis = IMAGE_AXIS;; plan->axis = next_position_axis(plan->axis)) {
        int64_t size = plan->out.dims[plan->axis];
        int64_t each = shape_product(plan->out, next_position_axis(plan->axis), plan->out.rank);
        plan->length = part_length(size, most_positions / each);
        plan->tiles *= ceil_div(size, plan->length);
        if (each <= most_positions)
            return;
    }
}

struct tiling tiling_of(const struct tile_gemm *method, const struct window *window,
                        const clamp_tensor *in, const clamp_tensor *out)
{
    struct tiling plan = {*window,
                          in->shape,
                          out->shape,
                          .groups = in->shape.dims[GROUP_AXIS],
                          .taps = window_taps(window),
                          .outputs = out->shape.dims[CHANNEL_AXIS]};

    /* Slices are whole blocks of channels, unless one channel alone fills a product's k. */
    int64_t inputs = in->shape.dims[CHANNEL_AXIS], most_inputs = method->k / plan.taps;
    int64_t block = most_inputs > 0 ? WINDOW_CPU_WIDTH : 1;
    plan.slice_inputs =
        min64(inputs, round_up(part_length(inputs, round_up(most_inputs, block)), block));
    plan.slices = ceil_div(inputs, plan.slice_inputs);

    struct gemm_size size = {.m = plan.outputs, .k = plan.slice_inputs * plan.taps};
    size = method->padded_size(in->ctx, size);
    plan_tiles(&plan,
               max64(MIN_TILE_POSITIONS, method->elements / plan.groups / max64(size.m, size.k)));
    return plan;
}

/* Narrows the tile's input to what its windows touch, or to one element if they touch none. */
static void narrow_input(struct tile *tile, int axis)
{
    struct window *window = &tile->window;
    int along = axis - FIRST_SPATIAL_AXIS;
    int64_t size = tile->in.shape.dims[axis], stride = window->stride[along];
    int64_t first = tile->out.start[axis] * stride - window->padding[along];
    int64_t last = first + (tile->out.shape.dims[axis] - 1) * stride +
                   (window->kernel[along] - 1) * window->dilation[along];
    int64_t start = tile->in.start[axis] = min64(max64(first, 0), size - 1);
    tile->in.shape.dims[axis] = min64(max64(last, start), size - 1) - start + 1;
    window->padding[along] = start - first;
}

struct tile tile_at(const struct tiling *plan, int64_t index)
{
    struct tile tile = {plan->window, .in.shape = plan->in, .out.shape = plan->out};
    for (int axis = plan->axis; axis >= 0; axis--) {
        if (axis == GROUP_AXIS || axis == CHANNEL_AXIS)
            continue;
        int64_t size = plan->out.dims[axis], length = axis == plan->axis ? plan->length : 1;
        int64_t parts = ceil_div(size, length);
        tile.out.start[axis] = index % parts * length;
        tile.out.shape.dims[axis] = min64(length, size - tile.out.start[axis]);
        index /= parts;
        if (axis != IMAGE_AXIS)
            narrow_input(&tile, axis);
    }
    tile.in.start[IMAGE_AXIS] = tile.out.start[IMAGE_AXIS];
    tile.in.shape.dims[IMAGE_AXIS] = tile.out.shape.dims[IMAGE_AXIS];
    tile.positions = shape_count(tile.out.shape) / (plan->groups * plan->outputs);
    return tile;
}

struct box box_of_slice(const struct tiling *plan, struct box box, int64_t slice)
{
    int64_t start = box.start[CHANNEL_AXIS] = slice * plan->slice_inputs;
    box.shape.dims[CHANNEL_AXIS] = min64(plan->slice_inputs, plan->in.dims[CHANNEL_AXIS] - start);
    return box;
}

clamp_tensor *box_view(const clamp_tensor *tensor, struct box box)
{
    clamp_tensor *view = tensor_alias(tensor);
    if (!clamp_ok(tensor->ctx))
        return view;
    view->shape = box.shape;
    for (int axis = 0; axis < box.shape.rank; axis++)
        view->offset += box.start[axis] * view->strides[axis];
    return view;
}
