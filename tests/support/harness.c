#include "support/harness.h"

enum layout { PLAIN, OFFSET, STRIDED, LAYOUT_COUNT };

/* Gradients are checked at up to this many elements, and as a whole along a random direction. */
enum { MAX_PROBES = 40 };

static const double STEP = 1e-6;

/* What fp32 arithmetic may lose, relative to the largest value. */
static const double ARITHMETIC_ERROR = 4e-6;

struct trial {
    const struct op_case *op_case;
    const char *file;
    int line;
    clamp_dtype dtype;
    enum layout layout;
    uint64_t random;
    int input_count;
    struct array in[MAX_CASE_INPUTS + 1];
    struct array upstream;
};

#define REQUIRE(trial, condition, format, ...)                                                     \
    test_check(condition, (trial)->file, (trial)->line, "%s in %s, layout %d: " format,            \
               (trial)->op_case->name, clamp_dtype_name((trial)->dtype), (trial)->layout,          \
               __VA_ARGS__)

double unit_roundoff(clamp_dtype dtype)
{
    return dtype == CLAMP_F16 ? 0x1p-11 : dtype == CLAMP_BF16 ? 0x1p-8 : 0x1p-24;
}

static double largest(const double *values, int64_t count)
{
    double most = 0;
    for (int64_t i = 0; i < count; i++)
        if (isfinite(values[i]))
            most = fmax(most, fabs(values[i]));
    return most;
}

static double slack(const struct trial *trial, double scale)
{
    return (ARITHMETIC_ERROR + trial->op_case->inner_roundings * unit_roundoff(trial->dtype)) *
           fmax(scale, 0.25);
}

static clamp_dtype input_dtype(const struct trial *trial, int i)
{
    enum input_kind kind = trial->op_case->inputs[i].kind;
    return kind == INDICES ? CLAMP_I32 : kind == MASK ? CLAMP_U8 : trial->dtype;
}

static struct array random_array(struct trial *trial, clamp_dims shape, clamp_dtype dtype,
                                 double low, double high)
{
    struct array array = array_new((int)shape.count, shape.values);
    for (int64_t i = 0; i < array.count; i++)
        array.data[i] = round_to_dtype(random_between(&trial->random, low, high), dtype);
    return array;
}

/* Around an offset or strided tensor lie NaNs, or integers that are out of range. */
static clamp_tensor *lay_out(const struct array *array, clamp_dtype dtype, enum layout layout)
{
    clamp_dims shape = {array->rank, array->dims};
    clamp_tensor *plain = tensor_of(dtype, shape, array->data), *view;
    double filler = dtype == CLAMP_I32 ? 0x1p30 : dtype == CLAMP_U8 ? 255.0 : NAN;
    clamp_tensor *whole = clamp_full(ctx, dtype, CLAMP_DIMS(2 * array->count + 6), filler);
    if (layout == PLAIN)
        return plain;
    if (layout == OFFSET) {
        view = clamp_reshape(clamp_slice(whole, 0, 3, 3 + array->count, 1), shape);
    } else {
        int64_t reversed[CLAMP_MAX_RANK], order[CLAMP_MAX_RANK];
        for (int axis = 0; axis < array->rank; axis++) {
            order[axis] = array->rank - 1 - axis;
            reversed[axis] = array->dims[order[axis]];
        }
        view = clamp_slice(whole, 0, 1, 1 + 2 * array->count, 2);
        view = clamp_permute(clamp_reshape(view, (clamp_dims){array->rank, reversed}),
                             (clamp_dims){array->rank, order});
    }
    clamp_tensor_assign(view, plain);
    return view;
}

static bool check_values(const struct trial *trial, clamp_tensor *out, const struct array *expected)
{
    clamp_dims shape = clamp_tensor_shape(out);
    if (!REQUIRE(trial, clamp_sync(ctx), "%s", clamp_error_message(ctx)) ||
        !REQUIRE(trial,
                 shape.count == expected->rank &&
                     memcmp(shape.values, expected->dims, (size_t)shape.count * sizeof(int64_t)) ==
                         0,
                 "%s", "the result has the wrong shape"))
        return false;

    double *actual = values_of(out),
           allowed = slack(trial, largest(expected->data, expected->count));
    double rounding = unit_roundoff(clamp_tensor_dtype(out));
    int64_t i = 0;
    while (i < expected->count &&
           is_close(actual[i], expected->data[i], allowed + rounding * fabs(expected->data[i])))
        i++;
    bool held = REQUIRE(trial, i == expected->count, "element %lld is %.9g, not %.9g", (long long)i,
                        actual[i], expected->data[i]);
    free(actual);
    return held;
}

/* The slope of sum(upstream * reference) as input i moves along `direction`. */
static double slope(struct trial *trial, int i, const double *direction)
{
    struct array original = trial->in[i], ends[2];
    trial->in[i] = array_new(original.rank, original.dims);
    for (int end = 0; end < 2; end++) {
        for (int64_t k = 0; k < original.count; k++)
            trial->in[i].data[k] = original.data[k] + (end ? STEP : -STEP) * direction[k];
        ends[end] = trial->op_case->reference(trial->in, trial->op_case->args);
    }
    double sum = 0;
    for (int64_t k = 0; k < trial->upstream.count; k++)
        if (ends[1].data[k] != ends[0].data[k]) /* equal infinities have no slope */
            sum += trial->upstream.data[k] * (ends[1].data[k] - ends[0].data[k]);
    free(ends[0].data);
    free(ends[1].data);
    free(trial->in[i].data);
    trial->in[i] = original;
    return sum / (2 * STEP);
}

/* A leaf's gradient is fp32, so it is held to fp32's accuracy in every type. */
static void check_gradient(struct trial *trial, int i, const clamp_tensor *leaf, int passes)
{
    int64_t count = trial->in[i].count, stride = count / MAX_PROBES + 1;
    double *actual = values_of(clamp_grad(leaf));
    double allowed = slack(trial, largest(actual, count) / passes), along = 0;
    struct array direction = ARRAY(count);

    bool held = true;
    for (int64_t k = count - 1; k >= 0 && held; k -= stride) {
        direction.data[k] = 1;
        double expected = slope(trial, i, direction.data);
        direction.data[k] = 0;
        held = REQUIRE(trial, isfinite(expected) && is_close(actual[k] / passes, expected, allowed),
                       "gradient %d at %lld is %.9g, not %.9g", i, (long long)k, actual[k] / passes,
                       expected);
    }

    /* A small direction, so that it stays clear of kinks between neighbouring values. */
    const double size = 0x1p-6;
    for (int64_t k = 0; k < count; k++) {
        direction.data[k] = random_between(&trial->random, -size, size);
        along += direction.data[k] * actual[k] / passes;
    }
    double expected = slope(trial, i, direction.data);
    if (held)
        REQUIRE(trial, is_close(along, expected, 2 * size * allowed * sqrt((double)count + 1)),
                "gradient %d along a random direction is %.9g, not %.9g", i, along, expected);
    free(direction.data);
    free(actual);
}

static void check_gradients(struct trial *trial, clamp_tensor **in, clamp_tensor *out)
{
    clamp_dtype dtype = clamp_tensor_dtype(out);
    trial->upstream = random_array(trial, clamp_tensor_shape(out), dtype, -1, 1);
    clamp_tensor *upstream = lay_out(&trial->upstream, dtype, trial->layout);

    /* One layout goes backward twice, which must add up. */
    int passes = trial->layout == OFFSET ? 2 : 1;
    for (int pass = 1; pass <= passes; pass++)
        clamp_backward_with(out,
                            CLAMP_BACKWARD_OPTS(.grad = upstream, .retain_graph = pass < passes));
    if (REQUIRE(trial, clamp_sync(ctx), "%s", clamp_error_message(ctx)))
        for (int i = 0; i < trial->input_count; i++)
            if (trial->op_case->inputs[i].kind == VARIABLE)
                check_gradient(trial, i, in[i], passes);
    free(trial->upstream.data);
}

static void run_trial(struct trial *trial)
{
    const struct op_case *op_case = trial->op_case;
    clamp_tensor *in[MAX_CASE_INPUTS + 1] = {0};
    bool has_variables = false;
    for (int i = 0; i < MAX_CASE_INPUTS && op_case->inputs[i].kind != NO_INPUT; i++) {
        const struct case_input *input = &op_case->inputs[i];
        trial->in[i] =
            random_array(trial, input->shape, input_dtype(trial, i), input->low, input->high);
        in[i] = lay_out(&trial->in[i], input_dtype(trial, i), trial->layout);
        clamp_set_requires_grad(in[i], input->kind == VARIABLE);
        has_variables |= input->kind == VARIABLE;
        trial->input_count++;
    }

    struct array expected = op_case->reference(trial->in, op_case->args);
    clamp_tensor *out = op_case->run(in, op_case->args);
    if (check_values(trial, out, &expected) && has_variables)
        check_gradients(trial, in, out);
    free(expected.data);
    for (int i = 0; i < trial->input_count; i++)
        free(trial->in[i].data);
}

void check_op(const struct op_case *op_case, const char *file, int line)
{
    for (clamp_dtype dtype = CLAMP_F32; dtype <= CLAMP_BF16; dtype++) {
        for (enum layout layout = PLAIN; layout < LAYOUT_COUNT; layout++) {
            if (test_small_only() && (int)layout != (int)dtype)
                continue;
            struct trial trial = {op_case, file,   line,
                                  dtype,   layout, .random = 10u * dtype + layout};
            clamp_scope_begin(ctx, NULL);
            run_trial(&trial);
            clamp_scope_end(ctx, NULL);
            REQUIRE(&trial, clamp_ok(ctx), "%s", clamp_error_message(ctx));
            clamp_clear_error(ctx);
        }
    }
}
