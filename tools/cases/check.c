#include "case.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* The first three are leaves, whose gradients are fp32. An activation is plain, and an op's result,
 * so its gradient is stored in its own type. */
enum layout { PLAIN, OFFSET, STRIDED, ACTIVATION, LAYOUT_COUNT };

/* What fp32 arithmetic may lose, relative to the largest value. */
static const double ARITHMETIC_ERROR = 4e-6;

/* One case, in one type and layout. */
struct trial {
    clamp_context *ctx;
    const struct op_case *op_case;
    enum check_mode mode;
    struct tally *tally;
    clamp_dtype dtype;
    enum layout layout;
    char name[128];
    uint64_t random;
    struct array in[MAX_CASE_INPUTS + 1], expected;
};

static int input_count(const struct op_case *op_case)
{
    int count = 0;
    while (count < MAX_CASE_INPUTS && op_case->inputs[count].kind != NO_INPUT)
        count++;
    return count;
}

static bool has_variables(const struct op_case *op_case)
{
    for (int i = 0; i < MAX_CASE_INPUTS; i++)
        if (op_case->inputs[i].kind == VARIABLE)
            return true;
    return false;
}

static clamp_dtype input_dtype(const struct case_input *input, clamp_dtype dtype)
{
    return input->kind == INDICES ? CLAMP_I32 : input->kind == MASK ? CLAMP_U8 : dtype;
}

void make_case_inputs(clamp_context *ctx, const struct op_case *op_case, clamp_dtype dtype,
                      clamp_tensor *in[MAX_CASE_INPUTS + 1])
{
    int count = input_count(op_case);
    for (int i = 0; i < count; i++) {
        const struct case_input *input = &op_case->inputs[i];
        clamp_tensor *values = clamp_uniform(ctx, CLAMP_F32, input->shape, input->low, input->high);
        in[i] = clamp_set_requires_grad(clamp_cast(values, input_dtype(input, dtype)),
                                        input->kind == VARIABLE);
    }
    for (int i = count; i <= MAX_CASE_INPUTS; i++)
        in[i] = NULL;
}

static double random_value(struct trial *trial, double low, double high, clamp_dtype dtype)
{
    double value = random_between(&trial->random, low, high);
    return trial->op_case->exact ? floor(value) : round_to_dtype(value, dtype);
}

static struct array draw_input(struct trial *trial, const struct case_input *input)
{
    struct array array = array_new((int)input->shape.count, input->shape.values);
    clamp_dtype dtype = input_dtype(input, trial->dtype);
    double *made = input->make ? values_of(input->make(trial->ctx, input->shape)) : NULL;
    for (int64_t i = 0; i < array.count; i++) {
        double value = made ? round_to_dtype(made[i], dtype)
                            : random_value(trial, input->low, input->high, dtype);
        array.data[i] = input->kind == VARIABLE ? r_variable(value) : r_constant(value);
    }
    free(made);
    return array;
}

static void run_reference(struct trial *trial)
{
    r_rewind(0);
    scratch_free_all();
    trial->random = 10u * trial->dtype + trial->layout;
    for (int i = 0; i < input_count(trial->op_case); i++)
        trial->in[i] = draw_input(trial, &trial->op_case->inputs[i]);
    trial->expected = trial->op_case->reference(trial->in, trial->op_case->args);
}

/* Around an offset or strided tensor lie NaNs, or integers that are out of range. */
static clamp_tensor *lay_out(const struct trial *trial, clamp_dtype dtype, clamp_dims shape,
                             const double *values)
{
    clamp_tensor *plain = upload_values(trial->ctx, dtype, shape, values), *view;
    if (trial->layout == PLAIN || trial->layout == ACTIVATION)
        return plain;
    int64_t count = clamp_tensor_count(plain);
    double filler = dtype == CLAMP_I32 ? 0x1p30 : dtype == CLAMP_U8 ? 255.0 : NAN;
    clamp_tensor *whole = clamp_full(trial->ctx, dtype, CLAMP_DIMS(2 * count + 6), filler);
    if (trial->layout == OFFSET) {
        view = clamp_reshape(clamp_slice(whole, 0, 3, 3 + count, 1), shape);
    } else {
        int64_t reversed[CLAMP_MAX_RANK], order[CLAMP_MAX_RANK];
        for (int axis = 0; axis < shape.count; axis++) {
            order[axis] = shape.count - 1 - axis;
            reversed[axis] = shape.values[order[axis]];
        }
        view = clamp_slice(whole, 0, 1, 1 + 2 * count, 2);
        view = clamp_permute(clamp_reshape(view, (clamp_dims){shape.count, reversed}),
                             (clamp_dims){shape.count, order});
    }
    clamp_tensor_assign(view, plain);
    return view;
}

/* `rounding` is the relative error of storing the result. */
static struct tolerance tolerance_for(const struct trial *trial, const double *expected,
                                      int64_t count, double rounding)
{
    if (trial->op_case->exact)
        return (struct tolerance){0};
    if (trial->mode == CHECK_SELFTEST)
        return rms_tolerance(expected, count, selftest_share(trial->dtype));
    double largest = 0.25;
    for (int64_t i = 0; i < count; i++)
        if (isfinite(expected[i]))
            largest = fmax(largest, fabs(expected[i]));
    double share = ARITHMETIC_ERROR + trial->op_case->inner_roundings * unit_roundoff(trial->dtype);
    return (struct tolerance){share * largest, rounding};
}

/* `actual` must have the shape of `like`, and hold `expected` added up `passes` times. */
static bool compare(const struct trial *trial, const char *what, const clamp_tensor *actual,
                    const struct array *like, double *expected, int passes, double rounding)
{
    if (!clamp_sync(trial->ctx))
        return tally_fail(trial->tally, "%s: %s", what, clamp_error_message(trial->ctx));
    if (!array_has_shape(like, clamp_tensor_shape(actual)))
        return tally_fail(trial->tally, "%s: the shape is wrong", what);
    double *values = values_of(actual);
    for (int64_t i = 0; i < like->count; i++) {
        values[i] /= passes;
        if (trial->op_case->exact)
            expected[i] = round_to_dtype(expected[i], clamp_tensor_dtype(actual));
    }
    bool held = tally_compare(trial->tally, what, values, expected, like->count,
                              tolerance_for(trial, expected, like->count, rounding));
    free(values);
    return held;
}

/* A leaf's gradient is held to fp32's accuracy in every type. An activation's may be rounded once,
 * which a sum kept in 16 bits exceeds. */
static bool check_gradient(const struct trial *trial, int i, const clamp_tensor *leaf, int passes)
{
    const struct array *input = &trial->in[i];
    char what[sizeof trial->name + 32];
    snprintf(what, sizeof what, "%s, gradient of input %d", trial->name, i);
    double *expected = scratch_new(input->count, sizeof *expected);
    for (int64_t k = 0; k < input->count; k++) {
        expected[k] = r_gradient(input->data[k]).value;
        if (!isfinite(expected[k]))
            return tally_fail(trial->tally, "%s: the reference is not finite", what);
    }
    return compare(trial, what, clamp_grad(leaf), input, expected, passes,
                   trial->layout == ACTIVATION ? unit_roundoff(trial->dtype) : 0);
}

static bool check_gradients(struct trial *trial, clamp_tensor **leaves, clamp_tensor *out)
{
    const struct array *expected = &trial->expected;
    clamp_dtype dtype = clamp_tensor_dtype(out);
    double *grads = scratch_new(expected->count, sizeof *grads);
    for (int64_t i = 0; i < expected->count; i++)
        grads[i] = trial->op_case->exact ? random_value(trial, -2, 3, dtype)
                                         : random_value(trial, -1, 1, dtype);
    clamp_tensor *upstream = lay_out(trial, dtype, array_shape(expected), grads);

    /* One layout goes backward twice, which must add up. */
    int passes = trial->layout == OFFSET ? 2 : 1;
    for (int pass = 1; pass <= passes; pass++)
        clamp_backward_with(out,
                            CLAMP_BACKWARD_OPTS(.grad = upstream, .retain_graph = pass < passes));
    r_backward(expected->data, grads, expected->count);
    for (int i = 0; i < MAX_CASE_INPUTS; i++)
        if (leaves[i] && !check_gradient(trial, i, leaves[i], passes))
            return false;
    return true;
}

static bool run_trial(struct trial *trial)
{
    static const char *const layouts[] = {"", " with an offset", " with strides",
                                          " on activations"};
    const struct op_case *op_case = trial->op_case;
    snprintf(trial->name, sizeof trial->name, "%s in %s%s", op_case->name,
             clamp_dtype_name(trial->dtype), layouts[trial->layout]);

    /* Integers are the same in every type, so one reference serves all. */
    if (!op_case->exact || !trial->expected.data)
        run_reference(trial);
    clamp_tensor *in[MAX_CASE_INPUTS + 1] = {0}, *leaves[MAX_CASE_INPUTS] = {0};
    for (int i = 0; i < input_count(op_case); i++) {
        const struct case_input *input = &op_case->inputs[i];
        in[i] = lay_out(trial, input_dtype(input, trial->dtype), input->shape,
                        array_values(&trial->in[i]));
        if (input->kind != VARIABLE)
            continue;
        bool computed = trial->layout == ACTIVATION;
        leaves[i] = clamp_set_requires_grad(computed ? clamp_cast(in[i], CLAMP_F32) : in[i], true);
        in[i] = computed ? clamp_cast(leaves[i], trial->dtype) : leaves[i];
    }
    clamp_tensor *out = op_case->run(in, op_case->args);
    return compare(trial, trial->name, out, &trial->expected, array_values(&trial->expected), 1,
                   unit_roundoff(clamp_tensor_dtype(out))) &&
           (!has_variables(op_case) || check_gradients(trial, leaves, out));
}

static bool is_wanted(const struct trial *trial)
{
    if (trial->op_case->dtypes && !(trial->op_case->dtypes & ONLY(trial->dtype)))
        return false;
    if (trial->op_case->exact || trial->mode == CHECK_SELFTEST)
        return trial->layout == PLAIN;
    if (trial->layout == ACTIVATION &&
        (trial->dtype == CLAMP_F32 || !has_variables(trial->op_case)))
        return false;
    return trial->mode == CHECK_EVERY_LAYOUT || (int)trial->layout == (int)trial->dtype;
}

bool check_case(clamp_context *ctx, const struct op_case *op_case, enum check_mode mode,
                struct tally *tally)
{
    struct trial trial = {ctx, op_case, mode, tally};
    bool held = true;
    for (trial.dtype = CLAMP_F32; trial.dtype <= CLAMP_BF16 && held; trial.dtype++) {
        for (trial.layout = PLAIN; trial.layout < LAYOUT_COUNT && held; trial.layout++) {
            if (!is_wanted(&trial))
                continue;
            clamp_scope_begin(ctx, NULL);
            held = run_trial(&trial);
            clamp_scope_end(ctx, NULL);
            if (!clamp_ok(ctx))
                held = tally_fail(tally, "%s: %s", trial.name, clamp_error_message(ctx));
        }
    }
    r_rewind(0);
    scratch_free_all();
    return held;
}
