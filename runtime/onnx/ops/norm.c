/* Normalisation. */
#include "onnx/ops/ops.h"
#include "onnx/torch.h"

static double eps_of(const struct step *step)
{
    return step_float(step, "epsilon", 1e-5);
}

/* The axes from `first` on, and their sizes. */
struct last_axes {
    struct shape axes, sizes;
};

static struct last_axes last_axes_of(const struct value *x, int first)
{
    struct last_axes last = {0};
    for (int axis = first; axis < x->shape.rank; axis++) {
        last.axes.dims[last.axes.rank++] = axis;
        last.sizes.dims[last.sizes.rank++] = x->shape.dims[axis];
    }
    return last;
}

static clamp_tensor *weight_of(const struct step *step, int i, struct shape shape)
{
    return step->in[i] ? value_tensor(value_expand(step->in[i], shape)) : NULL;
}

static struct value *layer_norm(const struct step *step)
{
    const struct last_axes last = last_axes_of(step->in[0], step_axis(step, -1));
    clamp_tensor *x = step_tensor(step, 0);
    if (step_wants(step, 1))
        step->out[1] = step_result(step, clamp_mean(x, shape_dims(&last.axes), true));
    if (step_wants(step, 2))
        step->out[2] =
            step_result(step, clamp_rsqrt(clamp_add_scalar(
                                  clamp_var(x, 0, shape_dims(&last.axes), true), eps_of(step))));
    return step_result(step,
                       clamp_layer_norm(x, shape_dims(&last.sizes), weight_of(step, 1, last.sizes),
                                        weight_of(step, 2, last.sizes), eps_of(step)));
}

static struct value *rms_norm(const struct step *step)
{
    const struct last_axes last = last_axes_of(step->in[0], step_axis(step, -1));
    return step_result(step, clamp_rms_norm(step_tensor(step, 0), shape_dims(&last.sizes),
                                            weight_of(step, 1, last.sizes), eps_of(step)));
}

static struct value *group_norm(const struct step *step)
{
    const int64_t groups = step_int(step, "num_groups", step->in[0]->shape.dims[1]);
    return step_result(step, clamp_group_norm(step_tensor(step, 0), groups, step_tensor(step, 1),
                                              step_tensor(step, 2), eps_of(step)));
}

/* The exporter leaves the running statistics out. */
static bool supports_instance_norm(const struct graph_node *node, struct text *why)
{
    const bool tracks = torch_call_is(node, "instance_norm") && torch_is_given(node, 3);
    if (tracks)
        text_add(why, " with track_running_stats");
    return !tracks;
}

/* A vector as it broadcasts over [batch, channels, ...]. */
static clamp_tensor *per_channel(const struct step *step, struct value *vector)
{
    struct shape shape = SHAPE(shape_count(vector->shape));
    while (shape.rank < step->in[0]->shape.rank - 1)
        shape = shape_with(shape, 1, 1);
    return value_tensor(value_reshape(vector, shape));
}

/* With statistics that the graph computes, and that may so take gradients. */
static struct value *batch_norm_of_given(const struct step *step)
{
    struct value *mean = step->in[3], *variance = step->in[4];
    if (step_int(step, "training_mode", 0)) {
        const struct last_axes all = last_axes_of(step->in[0], 0);
        const struct shape axes = all.axes.rank > 1 ? shape_without(all.axes, 1) : all.axes;
        mean = step_result(step, clamp_mean(step_tensor(step, 0), shape_dims(&axes), false));
        variance = step_result(step, clamp_var(step_tensor(step, 0), 0, shape_dims(&axes), false));
    }
    const double kept = step_float(step, "momentum", 0.9);
    for (int i = 1; i <= 2; i++)
        if (step_wants(step, i))
            step->out[i] = value_apply(value_apply_number(step->in[2 + i], MUL, kept), ADD,
                                       value_apply_number(i == 1 ? mean : variance, MUL, 1 - kept));
    clamp_tensor *scale = clamp_rsqrt(clamp_add_scalar(per_channel(step, variance), eps_of(step)));
    scale = clamp_mul(scale, per_channel(step, step->in[1]));
    clamp_tensor *centred = clamp_sub(step_tensor(step, 0), per_channel(step, mean));
    return step_result(step, clamp_add(clamp_mul(centred, scale), per_channel(step, step->in[2])));
}

/* The model's mode decides, unless this one was in eval() while the rest was traced in training. */
static struct value *batch_norm(const struct step *step)
{
    struct slot *const *in = step->node->in;
    if (in[3]->role != BUFFER || in[4]->role != BUFFER || step->node->out_count > 1)
        return batch_norm_of_given(step);
    const bool is_frozen = step->graph->traced_in_training &&
                           torch_call_is(step->node, "_native_batch_norm_legit_no_training");
    return step_result(
        step,
        clamp_batch_norm(step_tensor(step, 0), step_tensor(step, 3), step_tensor(step, 4),
                         step_tensor(step, 1), step_tensor(step, 2),
                         CLAMP_BATCH_NORM_OPTS(.training = !is_frozen && clamp_model_is_training(
                                                                             step->graph->model),
                                               .momentum = 1 - step_float(step, "momentum", 0.9),
                                               .eps = eps_of(step))));
}

/* ---- Fused. Their attributes are those of the part that does the reducing ---- */

static bool fits_or_is_absent(const struct value *weight, struct shape shape)
{
    return !weight || shape_equal(weight->shape, shape);
}

static struct value *spelled_out(const struct step *step)
{
    const struct value *x = step->in[0];
    const clamp_dims axes = step_list(step, "axes", 4);
    double eps;
    if (x->shape.rank == 0 || axes.count != 1 ||
        (axes.values[0] != -1 && axes.values[0] != x->shape.rank - 1))
        return NULL;
    const struct shape size = SHAPE(x->shape.dims[x->shape.rank - 1]);
    if (!fits_or_is_absent(step->in[1], size) || !fits_or_is_absent(step->in[2], size) ||
        step->in[3]->shape.rank > 1 || shape_count(step->in[3]->shape) != 1 ||
        !value_is_uniform(step->in[3], &eps) || !(eps >= 0))
        return NULL;
    if (step->node->op == &fused_rms_norm)
        return step_result(step, clamp_rms_norm(step_tensor(step, 0), shape_dims(&size),
                                                step_tensor(step, 1), eps));
    return step_result(step, clamp_layer_norm(step_tensor(step, 0), shape_dims(&size),
                                              step_tensor(step, 1), step_tensor(step, 2), eps));
}

static struct value *group_norm_of_torch(const struct step *step)
{
    const clamp_dims grouped = value_integers(step->in[3]);
    if (grouped.count != 3)
        return NULL;
    return step_result(step,
                       clamp_group_norm(step_tensor(step, 0), grouped.values[1],
                                        step_tensor(step, 1), step_tensor(step, 2), eps_of(step)));
}

const struct onnx_op fused_rms_norm = {"rms_norm", spelled_out, .is_norm = true};
const struct onnx_op fused_layer_norm = {"layer_norm", spelled_out, .is_norm = true};
const struct onnx_op fused_group_norm = {"group_norm", group_norm_of_torch, .is_norm = true};

const struct onnx_op onnx_norm_ops[] = {
    {"LayerNormalization", layer_norm, 2, 1, 2, "axis epsilon stash_type", .is_norm = true},
    {"RMSNormalization", rms_norm, 2, .attributes = "axis epsilon stash_type", .is_norm = true},
    {"InstanceNormalization", group_norm, 3, .attributes = "epsilon", .is_norm = true,
     .supports = supports_instance_norm},
    {"GroupNormalization", group_norm, 3, .attributes = "epsilon num_groups stash_type",
     .since = 21, .is_norm = true},
    {"BatchNormalization", batch_norm, 5, 0, 2, "epsilon momentum training_mode spatial=1",
     .statistics = INPUT_BIT(3) | INPUT_BIT(4), .since = 7, .is_norm = true},
    {0},
};
