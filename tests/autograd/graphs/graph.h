/* A random graph of ops, and what it means. */
#ifndef GRAPHS_GRAPH_H
#define GRAPHS_GRAPH_H

#include "scalars.h"

enum { MAX_VERTICES = 64, MAX_OPERANDS = 3, MAX_ELEMENTS = 400, MAX_AXES = 4, MAX_PASSES = 8 };

struct graph;
struct vertex;

/* The rows of the table in docs/precision.md. */
enum typing { WIDEST, PRODUCT, WIDE_RANGE, REDUCTION, VIEW, CAST };

struct kind {
    const char *name;
    enum typing typing;
    /* Chooses settings, further operands and the shape, for the first operand. False if it cannot.
     */
    bool (*plan)(struct graph *graph, struct vertex *v);
    clamp_tensor *(*run)(const struct vertex *v, clamp_tensor **in);
    scalar (*element)(const struct vertex *v, const int64_t *at);
};

extern const struct kind kinds[];
extern const int kind_count;

struct vertex {
    const struct kind *kind; /* NULL for a leaf */
    struct vertex *in[MAX_OPERANDS];
    int in_count;
    int axis;
    int64_t settings[3];
    enum { TRAINED, FROZEN, CONSTANT } leaf;
    clamp_dtype dtype, grad_dtype;

    /* It and the ops up to that one run inside clamp_recompute, and only that one is used later. */
    const struct vertex *recomputed_until;

    struct array values;
    scalar operands[MAX_OPERANDS], results; /* the first of each on the reference's tape */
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

/* Values are those of the reference, rounded at each vertex. */
void graph_generate(struct graph *graph, uint64_t seed);
void graph_free(struct graph *graph);
void graph_print(const struct graph *graph);

int64_t random_below(struct graph *graph, int64_t limit);
int64_t random_size(struct graph *graph);

/* Gives v another operand, which is a vertex that has this shape or else a new leaf. */
void add_operand(struct graph *graph, struct vertex *v, struct array shape);

/* ---- reference.c ---- */

/* The type that the manual promises. */
clamp_dtype reference_dtype(const struct graph *graph, const struct vertex *v);

/* Works out the elements of v from the values of its operands. */
void reference_forward(struct vertex *v, struct bounded *expected);

/* Then makes later vertices, and all slopes, start from v's own values. */
void reference_adopt(struct vertex *v, bool ends_recompute);

/* The gradient of `root` for all leaves, which scalar_grad then gives. */
void reference_backward(const struct vertex *root, const double *grads);

#endif
