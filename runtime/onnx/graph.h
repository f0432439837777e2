/* A graph as it is interpreted: its nodes in the order they run, and a slot for each value. */
#ifndef ONNX_GRAPH_H
#define ONNX_GRAPH_H

#include "core/json.h"
#include "onnx/file.h"

#include <clamp/onnx.h>

/* How often a value has to be worked out. */
enum stage {
    ONCE,
    PER_SHAPES, /* whenever the inputs' shapes change */
    PER_RUN,
};

enum role { COMPUTED, INPUT, CONSTANT, PARAMETER, BUFFER };

struct slot {
    const char *name;
    enum role role;
    const Onnx__Declaration *declaration; /* may be NULL */
    Onnx__Tensor *stored;                 /* of an initializer */
    int type;                             /* as declared */
    struct graph_node *producer;
    struct slot *same_as; /* if its producer changes nothing */

    int uses;          /* by the nodes that run, and as an output */
    bool is_statistic; /* a running mean or variance */
    bool is_setting;   /* some op reads it on the host */
    enum stage stage;
    bool shape_varies; /* with more than the inputs' shapes */
    bool is_mixed;     /* it comes from a parameter or a float input, so autocast applies */
    bool is_kept;      /* from one run to the next */
    const struct graph_node *last_user;

    struct value *value; /* counted */
};

struct graph_node {
    const Onnx__Node *stored;
    const struct onnx_op *op; /* NULL if there is none of its type */
    struct slot **in, **out;  /* NULL where an optional one is left out or unused */
    int in_count, out_count;
    int cast_to;            /* of a Cast, or a CastLike whose type is declared */
    int module, source;     /* name ids: the module's path, and such as "model.py:12" */
    const char *torch_call; /* the PyTorch op that it is part of, as text; or NULL */
    enum stage stage;
    bool is_mixed;

    struct fusion *fusion; /* that it is part of, or NULL */
};

/* Nodes that run as one op, in the place of the last of them. If `whole` declines the shapes that
 * it gets, they run one by one there. */
enum { MAX_FUSED_NODES = 32, MAX_FUSED_INPUTS = 12 };
struct fusion {
    struct graph_node whole;
    struct slot *in[MAX_FUSED_INPUTS];
    struct graph_node *parts[MAX_FUSED_NODES]; /* in order */
    int part_count;
    bool is_one_torch_op;
};

struct port {
    clamp_onnx_value public;
    struct shape shape;                                  /* declared */
    int64_t least[CLAMP_MAX_RANK], most[CLAMP_MAX_RANK]; /* the sizes that it was traced for */
    struct slot *slot;
    struct shape last_shape; /* of an input, in the last run */
};

/* Counted. */
struct graph {
    struct object object;
    clamp_context *ctx;
    clamp_model *model; /* which owns it */
    struct onnx_file file;
    clamp_onnx_info info;

    struct slot *slots;
    size_t slot_count;
    json_t *slot_numbers; /* by name */
    struct graph_node *nodes;
    size_t node_count;
    struct port *inputs, *outputs;
    json_t *conditions; /* on the inputs' sizes; may be NULL */
    bool traced_in_training;
    bool has_shapes; /* the PER_SHAPES values are those of the inputs' last shapes */

    clamp_onnx_op *op_counts;
    int op_type_count;
    const char *unsupported; /* NULL if every node can run */

    void **blocks; /* to free with it */
    size_t block_count, block_capacity;
};

/* ---- graph.c ---- */

/* Reads the file and links its nodes, without those that change nothing or that no output needs.
 * That takes no device. NULL on failure. */
struct graph *graph_read(clamp_context *ctx, const char *path);

/* Zeros, and a copy, that live with the graph. NULL on failure. */
void *graph_alloc(struct graph *graph, size_t count, size_t size);
const char *graph_string(struct graph *graph, const char *text);

struct slot *graph_find(const struct graph *graph, const char *name); /* NULL if there is none */

bool node_is(const struct graph_node *node, const char *type); /* accepts NULL */
const Onnx__Attribute *node_attribute(const struct graph_node *node, const char *name);

/* Such as "encoder.layer.0/Conv (model.py:12)". */
void node_describe(const clamp_context *ctx, const struct graph_node *node, struct text *text);

/* The node in whose place it runs. */
static inline const struct graph_node *node_place(const struct graph_node *node)
{
    return node->fusion ? node->fusion->parts[node->fusion->part_count - 1] : node;
}

/* ---- The later steps of loading, in their order ---- */

/* parameters.c: tells parameters, buffers and constants apart. */
void graph_assign_roles(struct graph *graph);

/* schedule.c: gives each node and slot its stage. */
void graph_assign_stages(struct graph *graph);

/* run.c: works out what never changes. */
void graph_fold_constants(struct graph *graph);

/* fuse.c */
void graph_fuse(struct graph *graph);

/* support.c: counts the nodes by type, and sets `unsupported`. */
void graph_check_support(struct graph *graph);

/* schedule.c: finds each value's last use, and drops the constants that have no more. */
void graph_plan_lifetimes(struct graph *graph);

/* parameters.c: adds the parameters and buffers to the model. */
void graph_fill_model(struct graph *graph, const char *const *freeze);

/* ---- sizes.c: a traced graph is right only for sizes that would have been traced alike ---- */

/* Sets the port's shape and its range. */
void port_read_shape(const struct graph *graph, struct port *port, const Onnx__Shape *shape);

/* Each fails if it does not hold. The second needs the inputs' values in their slots. */
bool port_takes(const struct graph *graph, const struct port *input, struct shape shape);
bool graph_conditions_hold(const struct graph *graph);

/* ---- run.c ---- */

/* The inputs' slots hold their values. Afterwards the outputs' do. Call graph_end_run either way.
 */
void graph_run(struct graph *graph);
void graph_end_run(struct graph *graph);

void slot_set(struct slot *slot, struct value *value);

/* ---- support.c ---- */

const struct onnx_op *onnx_op_find(const char *type); /* NULL if there is none */

/* Whether the node can run by itself. If not, adds to `why`, which may be NULL. */
bool node_is_supported(const struct graph *graph, const struct graph_node *node, struct text *why);

#endif
