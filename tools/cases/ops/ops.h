/* The families, and those of their calls and references that are used outside their own files. */
#ifndef CASES_OPS_H
#define CASES_OPS_H

#include "cases/case.h"

extern const struct case_family arithmetic_cases, attention_cases, conv_cases, conv_transpose_cases,
    convert_cases, cross_entropy_cases, dropout_cases, index_cases, integer_cases, join_cases,
    loss_cases, matmul_cases, norm_cases, pool_cases, reduce_cases, rotary_cases, select_cases,
    scatter_cases, shape_cases, softmax_cases;

/* ---- arithmetic.c ---- */

struct elementwise {
    const char *name;
    clamp_tensor *(*call)(clamp_tensor **in);
    real (*element)(const real *in, const void *args); /* args is this struct */
    int input_count;
    double low, high; /* the range to try it on */
};

/* Defines call_NAME and element_NAME. In both expressions the inputs are a, b and c. */
#define DEFINE_ELEMENTWISE(name, call, meaning)                                                    \
    static clamp_tensor *call_##name(clamp_tensor **in)                                            \
    {                                                                                              \
        __attribute__((unused)) clamp_tensor *a = in[0], *b = in[1], *c = b ? in[2] : NULL;        \
        return call;                                                                               \
    }                                                                                              \
    static real element_##name(const real *in, const void *args)                                   \
    {                                                                                              \
        __attribute__((unused)) real a = in[0], b = in[1], c = in[2];                              \
        (void)args;                                                                                \
        return meaning;                                                                            \
    }
#define DEFINED_ELEMENTWISE(name) (&(const struct elementwise){#name, call_##name, element_##name})

/* Ends with one that has no name. */
extern const struct elementwise elementwise_ops[];
const struct elementwise *elementwise_named(const char *name);
op_runner run_elementwise;
op_reference elementwise_reference;

real r_abs(real x), r_sigmoid(real x);

/* ---- convert.c. args is the clamp_dtype to cast to. ---- */

op_runner run_cast;
op_reference cast_reference;

/* ---- shape.c ---- */

/* What a view is asked for, and the elements of a row-major input that it should show. */
struct view {
    clamp_tensor *(*op)(clamp_tensor *x, clamp_dims list);
    clamp_dims list, shape, strides;
    int64_t offset;
};

op_runner run_view;
op_reference view_reference;

/* The list has the arguments that follow the tensor. */
clamp_tensor *transpose_by_list(clamp_tensor *x, clamp_dims list);
clamp_tensor *slice_by_list(clamp_tensor *x, clamp_dims list);

/* ---- reduce.c ---- */

struct reduction {
    clamp_tensor *(*op)(clamp_tensor *x, clamp_dims axes, bool keep_axes);
    real (*of)(const real *x, int64_t count, double parameter);
    clamp_dims axes;
    bool keep_axes;
    clamp_tensor *(*op_with)(clamp_tensor *x, double parameter, clamp_dims axes, bool keep_axes);
    double parameter; /* a correction, or an order */
};

op_runner run_reduction;
op_reference reduction_reference;

/* The mean of the squared distances from `centre`, less `correction` degrees of freedom. */
real mean_square_from(real centre, const real *x, int64_t count, double correction);
real sum_of(const real *x, int64_t count, double unused);
real mean_of(const real *x, int64_t count, double unused);
real max_of(const real *x, int64_t count, double unused);
real logsumexp_of(const real *x, int64_t count, double unused);
real var_of(const real *x, int64_t count, double correction);

/* ---- softmax.c ---- */

struct softmax_args {
    int axis;
    bool logarithm;
};

op_runner run_softmax;
op_reference softmax_reference;

/* ---- norm.c. The inputs are x, weight, bias, running mean and running variance. ---- */

enum norm_kind { LAYER_NORM, RMS_NORM, GROUP_NORM, BATCH_NORM, BATCH_NORM_EVAL, L2_NORM };

struct norm_args {
    enum norm_kind kind;
    int number; /* of normalised axes, or of groups; for L2_NORM, the axis */
    double eps;
};

op_runner run_norm;
op_reference norm_reference;

/* ---- index.c and join.c. Their args are the axis, an int. ---- */

op_runner run_index_select, run_concat;
op_reference index_select_reference, concat_reference;

/* ---- loss.c and cross_entropy.c ---- */

/* The mean of `terms` is their sum over `count`. */
struct array reduce_loss(struct array terms, int64_t reduction, int64_t count);

op_reference cross_entropy_reference; /* args is a clamp_cross_entropy_opts */

clamp_tensor *huber_loss_with_delta(clamp_tensor *input, clamp_tensor *target,
                                    const clamp_loss_opts *opts);

/* ---- matmul.c ---- */

op_runner run_matmul, run_linear;
op_reference matmul_reference, linear_reference;

/* Four exact cases of each size (batches, m, k and n), with either operand stored transposed. */
void visit_exact_products(struct visitor visitor, const int64_t (*sizes)[4], size_t count);

/* ---- conv.c. args is a clamp_conv_opts, and the weight's rank chooses conv1d, 2d or 3d. ---- */

op_runner run_conv;
op_reference conv_reference;

/* ---- attention.c. The inputs are query, key, value and mask. ---- */

struct attention_args {
    bool causal, boolean_mask;
    double scale;
};

/* The weights and the scores' gradient are stored in 16 bits. */
#define ATTENTION_CASE(name, args, ...)                                                            \
    name, run_attention, attention_reference, &(args), {__VA_ARGS__}, .inner_roundings = 2

op_runner run_attention;
op_reference attention_reference;

#endif
