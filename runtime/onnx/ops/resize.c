/* Resize, one axis at a time, as a weighted sum of 1, 2 or 4 picks along it. */
#include "onnx/ops/ops.h"

#include <math.h>

enum { MAX_TAPS = 4 };

struct resizing {
    int64_t from, to;
    double scale;
};

/* Where position i of the result lies in the input. */
static double coordinate(const struct step *step, struct resizing r, int64_t i)
{
    const char *const mode = "coordinate_transformation_mode";
    const double unrounded = r.scale * (double)r.from, centred = ((double)i + 0.5) / r.scale;
    /* ONNX aligns the corners of the length before rounding, and PyTorch those of the result. */
    const double length = step->node->torch_call ? (double)r.to : unrounded;
    if (step_is(step, mode, "align_corners"))
        return length == 1 ? 0 : (double)i * (double)(r.from - 1) / (length - 1);
    if (step_is(step, mode, "asymmetric"))
        return (double)i / r.scale;
    if (step_is(step, mode, "tf_half_pixel_for_nn"))
        return centred;
    if (step_is(step, mode, "half_pixel_symmetric"))
        return (double)r.from / 2 * (1 - (double)r.to / unrounded) + centred - 0.5;
    return step_is(step, mode, "pytorch_half_pixel") && r.to == 1 && !step->node->torch_call
               ? 0
               : centred - 0.5;
}

static double nearest(const struct step *step, double at)
{
    /* A quotient such as 3 / (6 / 10.) must not fall just short of its whole value. */
    at = round(at * 0x1p20) / 0x1p20;
    return step_is(step, "nearest_mode", "floor")               ? floor(at)
           : step_is(step, "nearest_mode", "ceil")              ? ceil(at)
           : step_is(step, "nearest_mode", "round_prefer_ceil") ? floor(at + 0.5)
                                                                : ceil(at - 0.5);
}

/* Keys's cubic kernel, or a tent. */
static double weight_at(int taps, double a, double distance)
{
    const double d = fabs(distance);
    return taps < MAX_TAPS ? 1 - d
           : d <= 1        ? ((a + 2) * d - (a + 3)) * d * d + 1
                           : a * (((d - 5) * d + 8) * d - 4);
}

static struct value *resize_axis(const struct step *step, struct value *x, int axis,
                                 struct resizing r)
{
    const int taps = step_is(step, "mode", "cubic")    ? MAX_TAPS
                     : step_is(step, "mode", "linear") ? 2
                                                       : 1;
    const double a = step_float(step, "cubic_coeff_a", -0.75);
    const bool excludes_outside = step_int(step, "exclude_outside", 0);
    struct value *picks = host_zeros(step->ctx, ONNX_INT64, SHAPE(taps, r.to));
    struct value *weights = host_zeros(step->ctx, ONNX_FLOAT, SHAPE(taps, r.to));
    for (int64_t i = 0; i < r.to && clamp_ok(step->ctx); i++) {
        const double at = coordinate(step, r, i);
        const double first = taps == 1 ? nearest(step, at) : floor(at) - (taps == MAX_TAPS);
        double row[MAX_TAPS], sum = 0;
        for (int tap = 0; tap < taps; tap++) {
            const double place = first + tap, inside = fmin(fmax(place, 0), (double)(r.from - 1));
            row[tap] = excludes_outside && place != inside ? 0 : weight_at(taps, a, at - place);
            sum += row[tap];
            host_set(picks, tap * r.to + i, (union number){(int64_t)inside});
        }
        for (int tap = 0; tap < taps; tap++)
            host_set(weights, tap * r.to + i, (union number){.f = row[tap] / sum});
    }

    struct shape along = SHAPE(r.to);
    while (along.rank < x->shape.rank - axis)
        along = shape_with(along, 1, 1);
    struct value *sum = NULL;
    for (int tap = 0; tap < taps; tap++) {
        struct value *term =
            value_take(x, axis, value_reshape(value_slice(picks, 0, tap, 1, 1), SHAPE(r.to)));
        if (taps > 1)
            term = value_apply(term, MUL, value_reshape(value_slice(weights, 0, tap, 1, 1), along));
        sum = sum ? value_apply(sum, ADD, term) : term;
    }
    return sum;
}

static struct value *resize(const struct step *step)
{
    struct value *x = step->in[0];
    const clamp_dims axes = step_ints(step, "axes");
    const int64_t count = axes.count > 0 ? axes.count : x->shape.rank;
    const bool has_sizes = step->in[3] && shape_count(step->in[3]->shape) > 0;
    struct value *given = step->in[has_sizes ? 3 : 2];
    if (!given || !shape_equal(given->shape, SHAPE(count)))
        return step_fail(step, "it needs a scale or a size for each of %lld axes",
                         (long long)count);
    given = value_on_host(given);
    for (int64_t i = count - 1; i >= 0 && clamp_ok(step->ctx); i--) {
        const int axis = step_resolve(step, axes.count > 0 ? axes.values[i] : i, x->shape.rank);
        const double number = value_number(value_slice(given, 0, i, 1, 1)),
                     from = (double)x->shape.dims[axis];
        const double to = has_sizes ? number : floor((float)(from * number));
        if (number == (has_sizes ? from : 1))
            continue;
        if (!(to >= 0 && to <= CLAMP_MAX_ELEMENTS) || from == 0)
            return step_fail(step, "axis %d of %s cannot get the size %g", axis,
                             SHAPE_TEXT(x->shape), to);
        x = resize_axis(
            step, x, axis,
            (struct resizing){(int64_t)from, (int64_t)to, has_sizes ? to / from : number});
    }
    return x;
}

const struct onnx_op onnx_resize_ops[] = {
    {"Resize", resize, 1, 3, .settings = ~INPUT_BIT(0), .since = 11,
     .attributes = "axes cubic_coeff_a exclude_outside extrapolation_value antialias=0 "
                   "keep_aspect_ratio_policy=stretch mode=nearest|linear|cubic "
                   "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil "
                   "coordinate_transformation_mode=half_pixel|pytorch_half_pixel|"
                   "half_pixel_symmetric|tf_half_pixel_for_nn|align_corners|asymmetric"},
    {0},
};
