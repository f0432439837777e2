/* Probes at the dispatch point: a record of what each site read, gave and got back. */
#ifndef PROBE_TRACE_H
#define PROBE_TRACE_H

#include "autograd/tape.h"
#include "probe/summary.h"

struct record;

struct operand {
    const char *role;
    int name; /* a name id */
    bool is_parameter;
    bool promotes_dtype; /* in the op's type */
    clamp_dtype dtype;
    struct shape shape;
    struct summary values;         /* before any cast; a master's, if there is one */
    const struct record *producer; /* through any views; NULL if it came from outside */
};

struct record {
    const struct op *op;
    int site;
    size_t index; /* in the trace */
    clamp_dtype dtype;
    bool follows_inputs;      /* its type is that of its widest input */
    bool masks;               /* it has a constant of -infinity */
    unsigned constant_inputs; /* these two are the request's */
    double constants[MAX_CONSTANTS];

    int operand_count; /* those that are there; none for a view */
    struct operand *operands;
    struct operand out;

    bool has_grad;
    struct operand grad;     /* of `out`, as backward found it */
    bool made_bad_grad;      /* its backward made `bad_grad` from a finite `grad` */
    struct operand bad_grad; /* named after the input that it is the gradient of */
};

struct trace {
    clamp_context *ctx;
    uint64_t serial;
    struct record **records; /* one for each site, in the order they first ran */
    size_t count, capacity;
    struct record **by_site;
    size_t site_capacity;
    bool results_only; /* records get no operands, which saves most of the probes */
};

struct trace trace_new(clamp_context *ctx);
void trace_free(struct trace *trace);

/* What an observer calls. NULL on failure and for containers. A site that runs again replaces its
 * record. */
struct record *trace_forward(struct trace *trace, const struct op_request *request,
                             const struct op_call *call);
struct record *trace_backward(struct trace *trace, struct node *node);

/* NULL if the site did not run. */
struct record *trace_find(const struct trace *trace, int site);

/* The record that made a tensor, or that first spoiled a node's gradient. NULL if there is none. */
const struct record *trace_producer(const struct trace *trace, const clamp_tensor *tensor);
const struct record *trace_blame(const struct trace *trace, const struct node *node);

#endif
