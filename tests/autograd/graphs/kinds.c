/* The ops that graphs are made of: how to place each, call it, and work out one element. */
#include "graph.h"

#include "core/util.h"

#define CALL(name, call)                                                                           \
    static clamp_tensor *run_##name(const struct vertex *v, clamp_tensor **in)                     \
    {                                                                                              \
        (void)v;                                                                                   \
        return call;                                                                               \
    }
#define DEFINE(name, call, meaning)                                                                \
    CALL(name, call)                                                                               \
    static scalar name##_element(const struct vertex *v, const int64_t *at)                        \
    {                                                                                              \
        return meaning;                                                                            \
    }

static const double EPS = 0.01;

static scalar operand_at(const struct vertex *v, int i, int rank, const int64_t *at)
{
    const struct array *values = &v->in[i]->values;
    return v->operands[i] + (scalar)(array_at(values, rank, at) - values->data);
}

static double value_of(scalar x)
{
    return scalar_value(x).value;
}

static clamp_dims shape_of(const struct vertex *v)
{
    return (clamp_dims){v->values.rank, v->values.dims};
}

static struct array vector(int64_t size)
{
    return (struct array){1, {size}};
}

/* ---- Elementwise ---- */

#define A operand_at(v, 0, v->values.rank, at)
#define B operand_at(v, 1, v->values.rank, at)
#define K s_constant

/* A shape that broadcasts with `shape`, which becomes that of the two together. */
static struct array broadcasting_with(struct graph *graph, struct array *shape)
{
    if (random_below(graph, 2))
        return *shape;
    struct array other = {.rank = (int)random_below(graph, shape->rank + 2)};
    if (other.rank > shape->rank) {
        memmove(shape->dims + 1, shape->dims, (size_t)shape->rank++ * sizeof *shape->dims);
        shape->dims[0] = 1;
    }
    for (int axis = 0; axis < other.rank; axis++) {
        int64_t *size = &shape->dims[shape->rank - other.rank + axis];
        other.dims[axis] = random_below(graph, 3) == 0 ? 1
                           : *size == 1                ? random_size(graph)
                                                       : *size;
        *size = other.dims[axis] == 1 ? *size : other.dims[axis];
    }
    return other;
}

static bool plan_pair(struct graph *graph, struct vertex *v)
{
    add_operand(graph, v, broadcasting_with(graph, &v->values));
    if (v->in[1] && random_below(graph, 2)) {
        struct vertex *first = v->in[0];
        v->in[0] = v->in[1];
        v->in[1] = first;
    }
    return true;
}

static bool plan_cast(struct graph *graph, struct vertex *v)
{
    v->settings[0] =
        graph->precision == CLAMP_F32 ? CLAMP_F32 : random_below(graph, CLAMP_BF16 + 1);
    return true;
}

static scalar sigmoid(scalar x)
{
    return s_div(K(1), s_add(K(1), s_exp(s_sub(K(0), x))));
}

static scalar larger(scalar a, scalar b)
{
    return value_of(a) == value_of(b)  ? s_mul(s_add(a, b), K(0.5))
           : value_of(a) > value_of(b) ? a
                                       : b;
}

/* clang-format off */
DEFINE(add, clamp_add(in[0], in[1]), s_add(A, B))
DEFINE(sub, clamp_sub(in[0], in[1]), s_sub(A, B))
DEFINE(mul, clamp_mul(in[0], in[1]), s_mul(A, B))
DEFINE(div, clamp_div(in[0], in[1]), s_div(A, B))
DEFINE(maximum, clamp_maximum(in[0], in[1]), larger(A, B))
DEFINE(where, clamp_where(clamp_compare_scalar(in[0], CLAMP_GT, 0.5), in[0], in[1]),
       value_of(A) > 0.5 ? A : B)
DEFINE(scale, clamp_mul_scalar(in[0], -0.3), s_mul(A, K(-0.3)))
DEFINE(relu, clamp_relu(in[0]), round_to_dtype(value_of(A), v->dtype) > 0 ? A : K(0))
DEFINE(exp, clamp_exp(in[0]), s_exp(A))
DEFINE(log, clamp_log(in[0]), s_log(A))
DEFINE(sqrt, clamp_sqrt(in[0]), s_sqrt(A))
DEFINE(tanh, clamp_tanh(in[0]), s_tanh(A))
DEFINE(silu, clamp_silu(in[0]), s_mul(A, sigmoid(A)))
DEFINE(gelu, clamp_gelu(in[0]), s_mul(A, s_normal_cdf(A)))
DEFINE(cast, clamp_cast(in[0], (clamp_dtype)v->settings[0]), A)
DEFINE(detach, clamp_detach(in[0]), K(value_of(A)))
/* clang-format on */

/* ---- Moving elements ---- */

/* Operand i at `at`, but for one coordinate. */
static scalar operand_along(const struct vertex *v, int i, const int64_t *at, int64_t position)
{
    int64_t moved[CLAMP_MAX_RANK];
    memcpy(moved, at, sizeof moved);
    moved[v->axis] = position;
    return operand_at(v, i, v->values.rank, moved);
}

static bool plan_expand(struct graph *graph, struct vertex *v)
{
    broadcasting_with(graph, &v->values);
    return true;
}

static bool plan_transpose(struct graph *graph, struct vertex *v)
{
    int64_t other = v->settings[0] = random_below(graph, v->values.rank);
    v->values.dims[v->axis] = v->in[0]->values.dims[other];
    v->values.dims[other] = v->in[0]->values.dims[v->axis];
    return other != v->axis;
}

static scalar transposed(const struct vertex *v, const int64_t *at)
{
    int64_t moved[CLAMP_MAX_RANK];
    memcpy(moved, at, sizeof moved);
    moved[v->settings[0]] = at[v->axis];
    return operand_along(v, 0, moved, at[v->settings[0]]);
}

/* Moves a factor from one axis to a new one, or joins two axes. */
static bool plan_reshape(struct graph *graph, struct vertex *v)
{
    struct array *shape = &v->values;
    int64_t factor = max64(random_size(graph), 1);
    if (shape->rank > 1 && random_below(graph, 2)) {
        shape->rank--;
        shape->dims[v->axis % shape->rank] *= shape->dims[shape->rank];
    } else if (shape->rank > 0 && shape->dims[v->axis] % factor == 0) {
        shape->dims[v->axis] /= factor;
        shape->dims[shape->rank++] = factor;
    } else {
        shape->dims[shape->rank++] = 1;
    }
    return true;
}

static bool plan_slice(struct graph *graph, struct vertex *v)
{
    int64_t *size = &v->values.dims[v->axis], step = 1 + random_below(graph, 2);
    int64_t start = random_below(graph, *size), stop = *size - random_below(graph, *size - start);
    memcpy(v->settings, (int64_t[]){start, stop, step}, sizeof v->settings);
    *size = ceil_div(stop - start, step);
    return v->values.rank > 0;
}

/* Three indices, which may repeat. */
static bool plan_index_select(struct graph *graph, struct vertex *v)
{
    int64_t size = v->values.dims[v->axis];
    for (size_t i = 0; i < COUNT_OF(v->settings); i++)
        v->settings[i] = random_below(graph, size);
    v->values.dims[v->axis] = COUNT_OF(v->settings);
    return v->values.rank > 0 && size > 0;
}

static bool plan_concat(struct graph *graph, struct vertex *v)
{
    for (int64_t more = 1 + random_below(graph, 2); more > 0; more--) {
        struct array shape = v->in[0]->values;
        if (random_below(graph, 2))
            shape.dims[v->axis] = random_size(graph);
        add_operand(graph, v, shape);
        v->values.dims[v->axis] += shape.dims[v->axis];
    }
    return v->values.rank > 0;
}

static scalar joined(const struct vertex *v, const int64_t *at)
{
    int i = 0;
    int64_t position = at[v->axis];
    while (position >= v->in[i]->values.dims[v->axis])
        position -= v->in[i++]->values.dims[v->axis];
    return operand_along(v, i, at, position);
}

/* clang-format off */
DEFINE(expand, clamp_expand(in[0], shape_of(v)), A)
DEFINE(transpose, clamp_transpose(in[0], v->axis, (int)v->settings[0]), transposed(v, at))
DEFINE(reshape, clamp_reshape(in[0], shape_of(v)),
       v->operands[0] + (scalar)(array_at(&v->values, v->values.rank, at) - v->values.data))
DEFINE(slice, clamp_slice(in[0], v->axis, v->settings[0], v->settings[1], v->settings[2]),
       operand_along(v, 0, at, v->settings[0] + at[v->axis] * v->settings[2]))
DEFINE(index_select,
       clamp_index_select(in[0], v->axis,
                          VECTOR(CLAMP_I32, v->settings[0], v->settings[1], v->settings[2])),
       operand_along(v, 0, at, v->settings[at[v->axis]]))
DEFINE(concat, clamp_concat(in, v->in_count, v->axis), joined(v, at))
/* clang-format on */

/* ---- Over axes. settings[0] has a bit for each, and settings[1] is whether they stay. ---- */

struct line {
    int count;
    scalar of[MAX_ELEMENTS];
};

static bool covers(const struct vertex *v, int axis)
{
    return v->settings[0] >> axis & 1;
}

static bool plan_reduction(struct graph *graph, struct vertex *v)
{
    const struct array *in = &v->in[0]->values;
    v->settings[0] =
        1 << v->axis | (random_below(graph, 2) ? random_below(graph, 1 << in->rank) : 0);
    v->settings[1] = random_below(graph, 2);
    v->values.rank = 0;
    for (int axis = 0; axis < in->rank; axis++)
        if (v->settings[1] || !covers(v, axis))
            v->values.dims[v->values.rank++] = covers(v, axis) ? 1 : in->dims[axis];
    return in->rank > 0;
}

static bool plan_nonempty_reduction(struct graph *graph, struct vertex *v)
{
    return v->values.count > 0 && plan_reduction(graph, v);
}

static bool plan_line(struct graph *graph, struct vertex *v)
{
    (void)graph;
    v->settings[0] = 1 << v->axis;
    v->settings[1] = true;
    return v->values.rank > 0 && v->values.dims[v->axis] <= 40; /* each element costs a line */
}

/* Over the last axis, with a weight or with a bias too. */
static bool plan_norm(struct graph *graph, struct vertex *v)
{
    v->axis = (int)max64(v->values.rank - 1, 0);
    for (int64_t more = random_below(graph, 3); more > 0; more--)
        add_operand(graph, v, vector(v->values.dims[v->axis]));
    return plan_line(graph, v);
}

static clamp_tensor *reduce(clamp_tensor *(*op)(clamp_tensor *, clamp_dims, bool),
                            const struct vertex *v, clamp_tensor *x)
{
    int64_t axes[CLAMP_MAX_RANK], count = 0;
    for (int axis = 0; axis < CLAMP_MAX_RANK; axis++)
        if (covers(v, axis))
            axes[count++] = axis;
    return op(x, (clamp_dims){count, axes}, v->settings[1]);
}

static clamp_tensor *variance(clamp_tensor *x, clamp_dims axes, bool keep_axes)
{
    return clamp_var(x, 0, axes, keep_axes);
}

/* The elements of the operand that the one at `at` depends on. */
static struct line line_at(const struct vertex *v, const int64_t *at)
{
    struct array covered = v->in[0]->values;
    int64_t fixed[CLAMP_MAX_RANK] = {0}, moving[CLAMP_MAX_RANK];
    struct line line = {1};
    for (int axis = 0; axis < covered.rank; axis++) {
        if (!covers(v, axis)) {
            fixed[axis] = *at;
            covered.dims[axis] = 1;
        }
        at += v->settings[1] || !covers(v, axis);
        line.count *= (int)covered.dims[axis];
    }
    for (int i = 0; i < line.count; i++) {
        array_coordinates(&covered, i, moving);
        for (int axis = 0; axis < covered.rank; axis++)
            moving[axis] += fixed[axis];
        line.of[i] = operand_at(v, 0, covered.rank, moving);
    }
    return line;
}

static scalar sum(struct line line)
{
    return s_sum(line.of, line.count);
}

static scalar mean(struct line line)
{
    return s_div(sum(line), K(line.count));
}

static double highest(const struct line *line)
{
    double most = -INFINITY;
    for (int i = 0; i < line->count; i++)
        most = fmax(most, value_of(line->of[i]));
    return most;
}

/* Equal elements share the gradient. */
static scalar maximum(struct line line)
{
    double most = highest(&line);
    struct line ties = {0};
    for (int i = 0; i < line.count; i++)
        if (value_of(line.of[i]) == most)
            ties.of[ties.count++] = line.of[i];
    return mean(ties);
}

static scalar log_sum_exp(struct line line)
{
    scalar shift = K(highest(&line));
    for (int i = 0; i < line.count; i++)
        line.of[i] = s_exp(s_sub(line.of[i], shift));
    return s_add(s_log(sum(line)), shift);
}

static scalar mean_square_from(scalar centre, struct line line)
{
    for (int i = 0; i < line.count; i++) {
        scalar distance = s_sub(line.of[i], centre);
        line.of[i] = s_mul(distance, distance);
    }
    return mean(line);
}

#define LINE line_at(v, at)

static scalar normalised(const struct vertex *v, const int64_t *at, bool centred)
{
    scalar centre = centred ? mean(LINE) : K(0);
    scalar y = s_div(s_sub(A, centre), s_sqrt(s_add(mean_square_from(centre, LINE), K(EPS))));
    y = v->in_count > 1 ? s_mul(y, B) : y;
    return centred && v->in_count > 2 ? s_add(y, operand_at(v, 2, v->values.rank, at)) : y;
}

/* clang-format off */
DEFINE(sum, reduce(clamp_sum, v, in[0]), sum(LINE))
DEFINE(mean, reduce(clamp_mean, v, in[0]), mean(LINE))
DEFINE(max, reduce(clamp_max, v, in[0]), maximum(LINE))
DEFINE(var, reduce(variance, v, in[0]), mean_square_from(mean(LINE), LINE))
DEFINE(logsumexp, reduce(clamp_logsumexp, v, in[0]), log_sum_exp(LINE))
DEFINE(softmax, clamp_softmax(in[0], v->axis), s_exp(s_sub(A, log_sum_exp(LINE))))
DEFINE(log_softmax, clamp_log_softmax(in[0], v->axis), s_sub(A, log_sum_exp(LINE)))
DEFINE(layer_norm, clamp_layer_norm(in[0], CLAMP_DIMS(v->values.dims[v->axis]), in[1], in[2], EPS),
       normalised(v, at, true))
DEFINE(rms_norm, clamp_rms_norm(in[0], CLAMP_DIMS(v->values.dims[v->axis]), in[1], EPS),
       normalised(v, at, false))
/* clang-format on */

/* ---- Products ---- */

/* A matrix or a batch of them, times another, or a vector if settings[0] is 1. */
static bool plan_matmul(struct graph *graph, struct vertex *v)
{
    struct array left = v->values, right;
    if (left.rank < 2)
        return false;
    int64_t depth = left.dims[left.rank - 1], columns = random_size(graph);
    v->settings[0] = random_below(graph, 6) == 0;
    if (v->settings[0]) {
        v->values.rank--;
        right = vector(depth);
    } else {
        v->values.rank -= 2;
        right = broadcasting_with(graph, &v->values);
        right.dims[right.rank++] = depth;
        right.dims[right.rank++] = columns;
        v->values.dims[v->values.rank++] = left.dims[left.rank - 2];
        v->values.dims[v->values.rank++] = columns;
    }
    add_operand(graph, v, right);
    return true;
}

static scalar matmul_element(const struct vertex *v, const int64_t *at)
{
    int rank = v->values.rank + (int)v->settings[0];
    int64_t left[CLAMP_MAX_RANK], right[CLAMP_MAX_RANK];
    memcpy(left, at, sizeof left);
    memcpy(right, at, sizeof right);
    struct line terms = {(int)v->in[0]->values.dims[v->in[0]->values.rank - 1]};
    for (int k = 0; k < terms.count; k++) {
        left[rank - 1] = right[rank - (v->settings[0] ? 1 : 2)] = k;
        terms.of[k] = s_mul(operand_at(v, 0, rank, left), operand_at(v, 1, rank, right));
    }
    return sum(terms);
}

static bool plan_linear(struct graph *graph, struct vertex *v)
{
    v->axis = (int)max64(v->values.rank - 1, 0);
    int64_t outputs = random_size(graph);
    add_operand(graph, v, (struct array){2, {outputs, v->values.dims[v->axis]}});
    if (random_below(graph, 2))
        add_operand(graph, v, vector(outputs));
    v->values.dims[v->axis] = outputs;
    return v->values.rank > 0;
}

static scalar linear_element(const struct vertex *v, const int64_t *at)
{
    struct line terms = {(int)v->in[0]->values.dims[v->axis]};
    for (int k = 0; k < terms.count; k++)
        terms.of[k] =
            s_mul(operand_along(v, 0, at, k), operand_at(v, 1, 2, (int64_t[]){at[v->axis], k}));
    return s_add(sum(terms), v->in_count > 2 ? operand_at(v, 2, v->values.rank, at) : K(0));
}

/* clang-format off */
CALL(matmul, clamp_matmul(in[0], in[1]))
CALL(linear, clamp_linear(in[0], in[1], in[2]))

#define KIND(name, typing, plan) {#name, typing, plan, run_##name, name##_element}

/* Those that join paths, or share memory, are listed more than once. */
const struct kind kinds[] = {
    KIND(add,          WIDEST,     plan_pair),
    KIND(add,          WIDEST,     plan_pair),
    KIND(add,          WIDEST,     plan_pair),
    KIND(sub,          WIDEST,     plan_pair),
    KIND(mul,          WIDEST,     plan_pair),
    KIND(mul,          WIDEST,     plan_pair),
    KIND(div,          WIDEST,     plan_pair),
    KIND(maximum,      WIDEST,     plan_pair),
    KIND(where,        WIDEST,     plan_pair),
    KIND(scale,        WIDEST,     NULL),
    KIND(relu,         WIDEST,     NULL),
    KIND(exp,          WIDE_RANGE, NULL),
    KIND(log,          WIDE_RANGE, NULL),
    KIND(sqrt,         WIDEST,     NULL),
    KIND(tanh,         WIDEST,     NULL),
    KIND(silu,         WIDEST,     NULL),
    KIND(gelu,         WIDEST,     NULL),
    KIND(cast,         CAST,       plan_cast),
    KIND(detach,       VIEW,       NULL),
    KIND(expand,       VIEW,       plan_expand),
    KIND(transpose,    VIEW,       plan_transpose),
    KIND(transpose,    VIEW,       plan_transpose),
    KIND(transpose,    VIEW,       plan_transpose),
    KIND(reshape,      VIEW,       plan_reshape),
    KIND(slice,        VIEW,       plan_slice),
    KIND(slice,        VIEW,       plan_slice),
    KIND(index_select, VIEW,       plan_index_select),
    KIND(concat,       WIDEST,     plan_concat),
    KIND(sum,          REDUCTION,  plan_reduction),
    KIND(mean,         REDUCTION,  plan_reduction),
    KIND(max,          WIDEST,     plan_nonempty_reduction),
    KIND(var,          REDUCTION,  plan_reduction),
    KIND(logsumexp,    REDUCTION,  plan_reduction),
    KIND(softmax,      WIDE_RANGE, plan_line),
    KIND(log_softmax,  WIDE_RANGE, plan_line),
    KIND(layer_norm,   WIDE_RANGE, plan_norm),
    KIND(rms_norm,     WIDE_RANGE, plan_norm),
    KIND(matmul,       PRODUCT,    plan_matmul),
    KIND(matmul,       PRODUCT,    plan_matmul),
    KIND(matmul,       PRODUCT,    plan_matmul),
    KIND(linear,       PRODUCT,    plan_linear),
};
/* clang-format on */

const int kind_count = COUNT_OF(kinds);
