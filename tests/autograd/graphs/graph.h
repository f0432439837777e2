/* A random graph of ops, and what it means. */
#ifndef GRAPHS_GRAPH_H
#define GRAPHS_GRAPH_H

#include "support/harness.h"

enum { MAX_VERTICES = 64, MAX_OPERANDS = 3, MAX_ELEMENTS = 400, MAX_AXES = 4, MAX_PASSES = 8 };

struct graph;
struct vertex;

/* The rows of the table in docs/precision.md. */
enum typing { WIDEST, PRODUCT, WIDE_RANGE, REDUCTION, VIEW, CAST };

struct kind {
    const char *name;
    enum typing typing;
    op_runner *run;
    op_reference *reference;
    /* Chooses settings, args, further operands and the shape, for the first operand. False if it
     * cannot. */
    bool (*plan)(struct graph *graph, struct vertex *v);
    const struct elementwise *own; /* an elementwise op that the cases do not have */
};

extern const struct kind kinds[];
extern const int kind_count;

struct vertex {
    const struct kind *kind; /* NULL for a leaf */
    struct vertex *in[MAX_OPERANDS];
    int in_count;
    int axis;
    int64_t settings[3];
    const void *args; /* for its kind's run and reference */
    enum { TRAINED, FROZEN, CONSTANT } leaf;
    clamp_dtype dtype, grad_dtype;

    /* It and the ops up to that one run inside clamp_recompute, and only that one is used later. */
    const struct vertex *recomputed_until;

    struct array values;
};

struct graph {
    uint64_t seed, random;
    bool autocast;
    clamp_dtype precision;
    clamp_level level;
    int64_t sizes[3]; /* so few that shapes often match */
    struct vertex vertices[MAX_VERTICES];
    int count;
    const struct vertex *roots[MAX_PASSES]; /* of a backward pass each */
    int root_count;
};

/* ---- generate.c ---- */

/* Values are those of the reference, rounded at each vertex. They are in scratch memory. */
void graph_generate(struct graph *graph, uint64_t seed);
void graph_print(const struct graph *graph);

int64_t random_below(struct graph *graph, int64_t limit);
int64_t random_size(struct graph *graph);

/* Gives v another operand, which is a vertex that has this shape or else a new leaf. */
void add_operand(struct graph *graph, struct vertex *v, struct array shape);

/* ---- reference.c ---- */

/* The type that the manual promises. */
clamp_dtype reference_dtype(const struct graph *graph, const struct vertex *v);

/* Whether or not it is rounded to `dtype`. The error is infinite if that may overflow. */
struct bounded bounded_stored(struct bounded x, clamp_dtype dtype);

/* The elements of v before they are stored, from the values of its operands. */
const real *reference_forward(const struct vertex *v);

/* Then makes later vertices, and all slopes, start from v's own values. `elements` is NULL for a
 * leaf. */
void reference_adopt(struct vertex *v, const real *elements, bool ends_recompute);

/* The gradient of `root` for all leaves, which r_gradient then gives. */
void reference_backward(const struct vertex *root, const double *grads);

#endif
