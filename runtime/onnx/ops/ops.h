/* ONNX's ops in terms of ours. An op is a function, and a row in its family's table. */
#ifndef ONNX_OPS_OPS_H
#define ONNX_OPS_OPS_H

#include "onnx/graph.h"

#include <clamp/clamp.h>

/* One run of a node. */
struct step {
    clamp_context *ctx;
    const struct graph *graph;
    const struct graph_node *node;
    struct value **in;  /* NULL where left out, up to MAX_FUSED_INPUTS at least */
    struct value **out; /* for the op to set from [1] on, as far as step_wants them */
};

enum { ANY_NUMBER = -1 };
#define INPUT_BIT(i) (1u << (i))

struct onnx_op {
    const char *type;

    /* Gives the first output. A fused op may give NULL, with no error, before it has done anything.
     */
    struct value *(*lower)(const struct step *step);
    int inputs, optional_inputs, optional_outputs;

    /* All that it understands, as in "axis mode=edge|wrap", where only those modes are. */
    const char *attributes;
    const void *how; /* for a `lower` that serves several ops */

    /* Sets of INPUT_BITs. */
    unsigned settings;   /* whose values decide an output's shape */
    unsigned factors;    /* that it only multiplies by, in a product */
    unsigned statistics; /* running ones */

    int since; /* the opset before which it meant something else */
    bool is_norm, is_random, reads_only_shape, takes_sequence, never_declines;

    /* NULL, or a further condition; as node_is_supported. */
    bool (*supports)(const struct graph_node *node, struct text *why);
};

static inline bool is_among(unsigned inputs, int i)
{
    return i < 32 && (inputs >> i & 1);
}

/* Each ends with a row of zeros. */
extern const struct onnx_op onnx_constant_ops[], onnx_shape_ops[], onnx_elementwise_ops[],
    onnx_activation_ops[], onnx_index_ops[], onnx_reduce_ops[], onnx_product_ops[], onnx_norm_ops[],
    onnx_window_ops[], onnx_resize_ops[], onnx_recurrent_ops[], onnx_loss_ops[];

/* ---- step.c ---- */

/* Gives the placeholder. */
struct value *step_fail(const struct step *step, const char *format, ...) PRINTF_LIKE(2);

static inline bool step_wants(const struct step *step, int output)
{
    return output < step->node->out_count && step->node->out[output];
}

/* Input i on the device, or NULL; and a result of the first input's type. */
clamp_tensor *step_tensor(const struct step *step, int i);
struct value *step_result(const struct step *step, clamp_tensor *tensor);

/* Attributes. A list that is left out is empty. */
int64_t step_int(const struct step *step, const char *name, int64_t otherwise);
double step_float(const struct step *step, const char *name, double otherwise);
clamp_dims step_ints(const struct step *step, const char *name);
bool step_is(const struct step *step, const char *name, const char *text);

/* A list that later opsets moved from an attribute to an input. */
clamp_dims step_list(const struct step *step, const char *name, int input);

/* From 0 up. After an error both give 0, which a scalar does not have. */
int step_resolve(const struct step *step, int64_t axis, int rank);
int step_axis(const struct step *step, int64_t otherwise); /* the attribute, for the first input */

/* Room that lasts as long as the step. NULL on failure. */
void *step_alloc(const struct step *step, int64_t count, size_t size);

/* ---- elementwise.c: these broadcast, on the host if they can ---- */

enum operation { ADD, SUB, MUL, DIV, POW, MOD, MAX, MIN };
struct value *value_apply(struct value *a, enum operation operation, struct value *b);
struct value *value_apply_number(struct value *a, enum operation operation, double b);
struct value *value_compare(struct value *a, clamp_relation relation, struct value *b);
struct value *value_where(struct value *condition, struct value *if_true, struct value *if_false);

/* ---- constant.c ---- */

struct value *value_count_up(clamp_context *ctx, int64_t count); /* 0, 1 ... as int64 */

/* ---- einsum.c ---- */

struct value *lower_einsum(const struct step *step);
bool supports_einsum(const struct graph_node *node, struct text *why);

/* ---- attention.c ---- */

struct value *lower_attention(const struct step *step);

/* The inputs of spelled-out attention. All from the mask on may be left out. */
enum {
    FUSED_QUERY,
    FUSED_KEY,
    FUSED_VALUE,
    FUSED_MASK,
    FUSED_DROPOUT,
    FUSED_DIVISOR,
    FUSED_FACTORS, /* of the query, the key and the scores */
    FUSED_ATTENTION_INPUTS = FUSED_FACTORS + 3,
};

/* By whether the key comes with its length before its size, and whether attention is causal. */
extern const struct onnx_op fused_attention[2][2];

/* ---- Other fused ops, in their families' files, with their inputs ---- */

extern const struct onnx_op fused_linear, fused_linear_in_out; /* x, weight, bias */
extern const struct onnx_op fused_rms_norm, fused_layer_norm;  /* x, weight, bias, eps, axes */
extern const struct onnx_op fused_group_norm; /* x, weight, bias, its shape in groups */
extern const struct onnx_op fused_gelu, fused_gelu_tanh, fused_silu, fused_rsqrt;
extern const struct onnx_op fused_dropout_mask; /* a tensor of its shape, the share to keep */

#endif
