/* Matching a pattern of nodes backwards, from the slot that it gives. Every function takes NULL for
 * "no match" and passes it on, so a pattern needs few checks. */
#ifndef ONNX_MATCH_H
#define ONNX_MATCH_H

#include "onnx/ops/ops.h"

struct match {
    const struct graph *graph;
    struct fusion fusion; /* so far; its parts are in no order */
};

/* The node of this type that gives `slot`, which becomes a part. */
struct graph_node *take(struct match *match, const struct slot *slot, const char *type);

/* Likewise, but only if nothing else uses the slot, for a part that the pattern can do without. */
struct graph_node *take_if_sole(struct match *match, const struct slot *slot, const char *type);

struct slot *input_of(const struct graph_node *node, int i);

/* For an op whose two inputs commute: the one that a node of this type gives, and the other. */
struct slot *input_from(const struct graph_node *node, const char *type);
struct slot *input_besides(const struct graph_node *node, const struct slot *slot);

/* Whether it is a constant that equals `number`, to the digits that fp32 has. */
bool is_number(const struct slot *slot, double number);

/* x, if the slot is `x op number` for an op that commutes. The op becomes a part. */
struct slot *take_with_number(struct match *match, const struct slot *slot, const char *type,
                              double number);

/* Ends a pattern: gives `op` these inputs, and the attributes of `like`, a part. */
#define FUSE(match, op, like, ...)                                                                 \
    match_finish(match, op, like, (struct slot *[MAX_FUSED_INPUTS]){__VA_ARGS__})
bool match_finish(struct match *match, const struct onnx_op *op, const struct graph_node *like,
                  struct slot *const *inputs);

/* fuse_attention.c */
bool match_attention(struct match *match, const struct slot *result);

#endif
