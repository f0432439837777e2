/* Finite differences in fp32. They are too coarse to trust blindly, so each one comes with a bound
 * on its own error, and only a gradient outside that bound is called wrong. */
#include "autograd/tape.h"

#include <clamp/gradcheck.h>

#include <float.h>
#include <math.h>
#include <stdlib.h>

enum { POINTS = 5, CENTRE = 2, MAX_SHRINKS = 4 };

struct check {
    clamp_context *ctx;
    clamp_tensor_fn *function;
    void *user;
    clamp_gradcheck_opts opts;
    struct random_state random;

    clamp_tensor **inputs; /* copies */
    clamp_tensor **handed; /* what the function is given, since it may release them */
    int input_count;

    int64_t result_count;
    float *weights, *centre, *moved; /* the weighting, the result, and the result after a move */
    double typical_result;
    double unseen; /* the change that rounding may hide in a result that does not move */
};

/* The slope lies in [low, high], give or take `doubt`. */
struct estimate {
    double best, low, high, doubt;
    bool responds; /* whether the result moved at all */
};

static double root_mean_square(const float *values, int64_t count)
{
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += isfinite(values[i]) ? (double)values[i] * values[i] : 0;
    return sqrt(sum / (double)max64(count, 1));
}

static double largest_size(const float *values, int64_t count)
{
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmax(largest, fabsf(values[i]));
    return largest;
}

/* To be freed by the caller. NULL on failure. */
static float *floats_of(const clamp_tensor *tensor)
{
    float *values = host_alloc(tensor->ctx, (size_t)tensor_count(tensor), sizeof *values);
    if (values && clamp_tensor_read(tensor, CLAMP_F32, values, tensor_count(tensor)))
        return values;
    free(values);
    return NULL;
}

static clamp_tensor *evaluate(struct check *check)
{
    clamp_context *ctx = check->ctx;
    ctx->random = check->random;
    sites_restart(&autograd_state(ctx)->sites);
    for (int i = 0; i < check->input_count && clamp_ok(ctx); i++) {
        check->handed[i] = check->inputs[i] ? tensor_alias(check->inputs[i]) : NULL;
        if (check->handed[i] && clamp_ok(ctx))
            check->handed[i]->node = object_ref(check->inputs[i]->node);
    }
    clamp_tensor *result = clamp_ok(ctx) ? check->function(check->user, check->handed) : NULL;
    return tensor_check(ctx, result, "clamp_gradcheck: the function's result")
               ? result
               : tensor_placeholder(ctx);
}

static bool run_backward(struct check *check)
{
    clamp_context *ctx = check->ctx;
    clamp_tensor *result = evaluate(check);
    if (clamp_ok(ctx) && !tensor_requires_grad(result))
        return fail(ctx, CLAMP_ERROR_NUMERIC,
                    "clamp_gradcheck: no gradient flows from the result to the inputs");
    clamp_tensor *weights = clamp_normal(ctx, CLAMP_F32, clamp_tensor_shape(result), 0, 1);
    check->result_count = tensor_count(result);
    check->weights = floats_of(weights);
    check->centre = floats_of(result);
    check->moved = host_alloc(ctx, (size_t)check->result_count, sizeof *check->moved);
    if (!check->weights || !check->centre || !check->moved)
        return false;
    check->typical_result = root_mean_square(check->centre, check->result_count);
    check->unseen =
        FLT_EPSILON * check->typical_result * root_mean_square(check->weights, check->result_count);
    return clamp_backward_with(result, CLAMP_BACKWARD_OPTS(.grad = weights));
}

/* How the weighted result changes with one element at `value`. Results that stay the same drop out
 * exactly, and the others add to *rounding. */
static double change_with(struct check *check, clamp_tensor *element, float value, double *rounding)
{
    struct scope_mark mark = scope_mark(check->ctx);
    tensor_upload(element, &value);
    clamp_tensor_read(evaluate(check), CLAMP_F32, check->moved, check->result_count);
    scope_unwind(check->ctx, mark);

    double change = 0, squares = 0;
    for (int64_t i = 0; i < check->result_count; i++) {
        double moved = check->moved[i], centre = check->centre[i], weight = check->weights[i];
        if (moved == centre)
            continue;
        change += weight * (moved - centre);
        squares += pow(weight * fmax(fabs(moved), check->typical_result), 2);
    }
    *rounding = fmax(*rounding, FLT_EPSILON * sqrt(squares));
    return change;
}

/* From both sides together, and from each alone: beside a kink only one of those is right. `half`
 * is a power of two, so that the points are evenly spaced in fp32. */
static struct estimate differentiate(struct check *check, clamp_tensor *element, float x,
                                     double half)
{
    double f[POINTS] = {0}, rounding = 0;
    for (int i = 0; i < POINTS; i++)
        if (i != CENTRE)
            f[i] = change_with(check, element, (float)(x + (i - CENTRE) * half), &rounding);
    tensor_upload(element, &x);

    double central = (8 * (f[3] - f[1]) - (f[4] - f[0])) / (12 * half);
    double right = (4 * f[3] - f[4]) / (2 * half), left = (f[0] - 4 * f[1]) / (2 * half);
    struct estimate estimate = {central, fmin(central, fmin(left, right)),
                                fmax(central, fmax(left, right))};
    estimate.responds = rounding != 0;
    rounding = fmax(rounding, check->unseen);
    estimate.doubt = estimate.high - estimate.low + 4 * rounding / half;
    return estimate;
}

/* Shorter steps are tried while they give a tighter bound, or the longer ones leave the domain. */
static struct estimate estimate_slope(struct check *check, clamp_tensor *element, float x,
                                      double typical, double wanted_doubt)
{
    double half = exp2(floor(log2(check->opts.step * fmax(fabsf(x), typical / 10))));
    struct estimate best = differentiate(check, element, x, half);
    for (int i = 0; i < MAX_SHRINKS && !(isfinite(best.best) && best.doubt <= wanted_doubt); i++) {
        half /= 8;
        struct estimate finer = differentiate(check, element, x, half);
        if (isfinite(best.best) && !(finer.responds && finer.doubt < best.doubt))
            break;
        best = finer;
    }
    return best;
}

static void check_elements(struct check *check, int input, const float *values, const float *grads)
{
    clamp_context *ctx = check->ctx;
    int64_t count = tensor_count(check->inputs[input]);
    int64_t samples = min64(count, check->opts.max_elements), doubtful = 0;
    double typical = root_mean_square(values, count), typical_grad = root_mean_square(grads, count);
    double largest_grad = largest_size(grads, count);
    clamp_tensor *flat = tensor_reshape(check->inputs[input], SHAPE(count));
    for (int64_t sample = 0; sample < samples && clamp_ok(ctx); sample++) {
        /* One from each stretch, at no fixed stride, which might miss a whole column. */
        int64_t begin = sample * count / samples, end = (sample + 1) * count / samples;
        int64_t i = begin + (int64_t)(hash_bytes(&sample, sizeof sample) >> 1) % (end - begin);
        if (!isfinite(values[i]))
            continue; /* such as a mask's */
        double size = fabsf(grads[i]) + typical_grad / 10, allowed = check->opts.tolerance * size;
        struct estimate slope = estimate_slope(check, tensor_slice(flat, 0, i, 1, 1), values[i],
                                               typical > 0 ? typical : 10, allowed);
        double miss = fmax(slope.low - grads[i], grads[i] - slope.high);
        if (!isfinite(grads[i]) || (isfinite(slope.best) && miss > slope.doubt + allowed))
            fail(ctx, CLAMP_ERROR_NUMERIC,
                 "clamp_gradcheck: for element %lld of input %d, which is %g, backward gives %g "
                 "but finite differences give %g",
                 (long long)i, input, values[i], grads[i], slope.best);
        doubtful +=
            !isfinite(slope.best) || slope.doubt > (slope.responds ? size : largest_grad) / 10;
    }
    if (samples > 0 && clamp_ok(ctx) && check->inputs[input]->node->state == GRAD_NONE)
        fail(ctx, CLAMP_ERROR_NUMERIC,
             "clamp_gradcheck: the result does not depend on input %d. The function must use the "
             "copies that it is given",
             input);
    if (2 * doubtful > samples)
        fail(ctx, CLAMP_ERROR_NUMERIC,
             "clamp_gradcheck: finite differences say too little about input %d, at %lld of %lld "
             "elements. Try inputs and results of a size near 1, away from jumps, or another step",
             input, (long long)doubtful, (long long)samples);
}

static void check_input(struct check *check, int input)
{
    struct scope_mark mark = scope_mark(check->ctx);
    float *values = floats_of(check->inputs[input]);
    float *grads = floats_of(clamp_grad(check->inputs[input]));
    if (values && grads)
        check_elements(check, input, values, grads);
    free(values);
    free(grads);
    scope_unwind(check->ctx, mark);
}

/* The copies pass for the parameters of a model that is being trained, so nothing else that the
 * function uses gets a gradient. */
static bool copy_inputs(struct check *check, clamp_tensor *const *given)
{
    clamp_context *ctx = check->ctx;
    bool any_checked = false;
    for (int i = 0; i < check->input_count; i++) {
        if (!given[i] || !tensor_check(ctx, given[i], "clamp_gradcheck: an input"))
            continue;
        bool checked = tensor_requires_grad(given[i]);
        check->inputs[i] = clamp_set_requires_grad(
            tensor_clone(given[i], dtype_is_float(given[i]->dtype) ? CLAMP_F32 : given[i]->dtype),
            checked);
        if (checked && clamp_ok(ctx))
            check->inputs[i]->node->model = check;
        any_checked |= checked;
    }
    return clamp_ok(ctx) &&
           (any_checked ||
            fail(ctx, CLAMP_ERROR_ARGUMENT,
                 "clamp_gradcheck: no input requires a gradient. Use clamp_set_requires_grad"));
}

static void run_check(struct check *check)
{
    struct pass_frame frame;
    struct pass *pass = pass_push_rerun(check->ctx, &frame, check->random, NULL);
    pass->observer = NULL; /* a step may leave the function's domain */
    pass->in_fp32 = true;
    pass->trained = check;
    pass->modes.no_grad_depth = 0;
    run_backward(check);
    pass->unrecorded = true;
    for (int i = 0; i < check->input_count && clamp_ok(check->ctx); i++)
        if (tensor_requires_grad(check->inputs[i]))
            check_input(check, i);
    pass_pop(check->ctx, &frame);
}

bool clamp_gradcheck(clamp_tensor_fn *function, void *user, clamp_tensor *const *inputs,
                     int input_count, const clamp_gradcheck_opts *given)
{
    clamp_context *ctx = tensors_context(inputs, input_count);
    struct check check = {ctx, function, user, {CLAMP_GRADCHECK_DEFAULTS}};
    if (!options_read(ctx, "clamp_gradcheck", &check.opts, given) || !autograd_state(ctx))
        return false;
    if (!function || !(check.opts.step > 0 && check.opts.step <= 1) ||
        !(check.opts.tolerance >= 0 && check.opts.tolerance < 1) || check.opts.max_elements < 1)
        return fail(ctx, CLAMP_ERROR_ARGUMENT,
                    "clamp_gradcheck needs a function, a step and a tolerance between 0 and 1, and "
                    "max_elements of at least 1");

    check.random = ctx->random;
    check.input_count = input_count;
    check.inputs = host_alloc(ctx, (size_t)input_count, sizeof(clamp_tensor *));
    check.handed = host_alloc(ctx, (size_t)input_count, sizeof(clamp_tensor *));
    struct scope_mark mark = scope_mark(ctx);
    if (check.inputs && check.handed && copy_inputs(&check, inputs))
        run_check(&check);
    scope_unwind(ctx, mark);
    free(check.inputs);
    free(check.handed);
    free(check.weights);
    free(check.centre);
    free(check.moved);
    return clamp_ok(ctx);
}
