/* Comparing what the device gives with the reference. */
#include "selftest.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static struct tally tally;

static void compare(const char *what, int64_t index, double actual, double expected, double allowed)
{
    tally.values++;
    if (actual == expected || (isnan(actual) && isnan(expected)))
        return;
    double error = fabs(actual - expected);
    if (isfinite(error) && error <= allowed)
        tally.worst = fmax(tally.worst, error / allowed);
    else
        note_failure("%s: element %lld is %.9g, not %.9g within %.2g", what, (long long)index,
                     actual, expected, allowed);
}

void expect_near(const char *what, double actual, double expected, double tolerance)
{
    compare(what, 0, actual, expected, tolerance * fabs(expected));
}

void expect_tensor(const char *what, const clamp_tensor *actual, const double *expected,
                   int64_t count, double tolerance)
{
    double squares = 0;
    for (int64_t i = 0; i < count; i++)
        squares += isfinite(expected[i]) ? expected[i] * expected[i] : 0;
    double typical = sqrt(squares / (double)count);
    float *values = allocate(count, sizeof *values);
    if (values && clamp_tensor_read(actual, CLAMP_F32, values, count))
        for (int64_t i = 0; i < count; i++)
            compare(what, i, values[i], expected[i], tolerance * (fabs(expected[i]) + typical));
    free(values);
}

double tolerance_of(clamp_dtype dtype)
{
    return dtype == CLAMP_F16 ? 0x1p-8 : dtype == CLAMP_BF16 ? 0x1p-5 : 0x1p-15;
}

static int64_t count_of(clamp_dims shape)
{
    int64_t count = 1;
    for (int axis = 0; axis < shape.count; axis++)
        count *= shape.values[axis];
    return count;
}

clamp_tensor *upload(clamp_context *ctx, clamp_dtype dtype, clamp_dims shape, const double *values)
{
    int64_t count = count_of(shape);
    float *narrow = allocate(count, sizeof *narrow);
    for (int64_t i = 0; narrow && i < count; i++)
        narrow[i] = (float)values[i];
    clamp_tensor *tensor = clamp_cast(clamp_from_host(ctx, CLAMP_F32, shape, narrow), dtype);
    free(narrow);
    return tensor;
}

/* A random tensor on both sides. `values` is then free for what is expected of it. */
struct operand {
    int64_t count;
    double *values;
    real *exact;
    clamp_tensor *tensor;
};

static struct operand random_operand(clamp_context *ctx, clamp_dtype dtype, clamp_dims shape)
{
    struct operand operand = {count_of(shape)};
    operand.values = allocate(operand.count, sizeof *operand.values);
    operand.exact = allocate(operand.count, sizeof *operand.exact);
    if (!operand.values || !operand.exact)
        return operand;
    for (int64_t i = 0; i < operand.count; i++) {
        operand.values[i] = rounded(2 * next_random(), dtype);
        operand.exact[i] = variable(operand.values[i]);
    }
    operand.tensor = upload(ctx, dtype, shape, operand.values);
    return operand;
}

static void free_operand(struct operand *operand)
{
    free(operand->values);
    free(operand->exact);
}

/* The gradient that flows into the result, and the sum of their products. */
static struct {
    struct operand grad;
    int64_t emitted;
    real total;
} result;

void emit(real element)
{
    int64_t i = result.emitted++;
    if (i < result.grad.count) {
        result.grad.values[i] = element.value;
        result.total = plus(result.total, times(element, result.grad.exact[i]));
    }
}

static void compare_case(const struct op_case *op, clamp_dtype dtype, struct operand *inputs,
                         int input_count, clamp_tensor *out)
{
    real *exact[MAX_INPUTS] = {0};
    for (int i = 0; i < input_count; i++)
        exact[i] = inputs[i].exact;
    result.emitted = 0;
    result.total = constant(0);
    op->exact(exact);
    tape_backward(result.total);

    char what[128];
    snprintf(what, sizeof what, "%s in %s", op->name, clamp_dtype_name(dtype));
    expect_near(what, (double)result.grad.count, (double)result.emitted, 0);
    expect_tensor(what, out, result.grad.values, result.grad.count, tolerance_of(dtype));
    clamp_backward_with(out, CLAMP_BACKWARD_OPTS(.grad = result.grad.tensor));
    for (int i = 0; i < input_count; i++) {
        for (int64_t k = 0; k < inputs[i].count; k++)
            inputs[i].values[k] = gradient_of(inputs[i].exact[k]);
        snprintf(what, sizeof what, "%s in %s, gradient of input %d", op->name,
                 clamp_dtype_name(dtype), i);
        expect_tensor(what, clamp_grad(inputs[i].tensor), inputs[i].values, inputs[i].count,
                      tolerance_of(dtype));
    }
}

static void check_case(clamp_context *ctx, const struct op_case *op, clamp_dtype dtype)
{
    struct operand inputs[MAX_INPUTS];
    clamp_tensor *tensors[MAX_INPUTS] = {0};
    int count = 0;
    clamp_scope_begin(ctx, NULL);
    for (; count < MAX_INPUTS && op->shapes[count][0]; count++) {
        clamp_dims shape = {0, op->shapes[count]};
        while (shape.values[shape.count])
            shape.count++;
        inputs[count] = random_operand(ctx, dtype, shape);
        tensors[count] = clamp_set_requires_grad(inputs[count].tensor, true);
    }
    clamp_tensor *out = op->run(tensors);
    result.grad = random_operand(ctx, dtype, clamp_tensor_shape(out));
    if (!*first_failure())
        compare_case(op, dtype, inputs, count, out);

    clamp_scope_end(ctx, NULL);
    free_operand(&result.grad);
    while (count > 0)
        free_operand(&inputs[--count]);
    tape_clear();
}

struct tally check_row(clamp_context *ctx, const struct row *row)
{
    if (row->run)
        row->run(ctx);
    for (const struct op_case *op = row->cases; op && op->name; op++)
        for (clamp_dtype dtype = CLAMP_F32; dtype <= CLAMP_BF16 && !*first_failure(); dtype++)
            check_case(ctx, op, dtype);
    return tally;
}
