/* Probes at the dispatch point: a record of what each site read, gave and got back. The probes
 * wait for nothing: records have no values until trace_resolve. */
#ifndef PROBE_TRACE_H
#define PROBE_TRACE_H

#include "autograd/tape.h"
#include "probe/summary.h"

struct record;
struct blame;

struct operand {
    const char *role;
    unsigned flags; /* of its input_spec, as is the next */
    enum op_domain domain;
    int name; /* a name id */
    bool is_parameter;
    bool promotes_dtype; /* in the op's type */
    clamp_dtype dtype;
    struct shape shape;
    struct probe probe;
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
    struct operand out;         /* several results count as one, of the first's shape */
    struct operand line_maxima; /* if the op has them; otherwise its role is NULL */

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

    /* What trace_resolve has yet to fill in, in the order it ran. */
    struct readback readback;
    struct record **unresolved;
    size_t unresolved_count, unresolved_capacity;
    struct grad_event *events;
    size_t event_count, event_capacity;
};

struct trace trace_new(clamp_context *ctx);
void trace_free(struct trace *trace);

/* What an observer calls. NULL on failure and for containers. A site that runs again replaces its
 * record. */
struct record *trace_forward(struct trace *trace, const struct op_request *request,
                             const struct op_call *call);
struct record *trace_backward(struct trace *trace, struct node *node);

/* Waits for the device, and reads all probes at once, with any others on trace->readback. */
bool trace_resolve(struct trace *trace);

/* NULL if the site did not run. */
struct record *trace_find(const struct trace *trace, int site);

/* The record that made a tensor, or that first made a node's gradient non-finite. NULL if there is
 * none. */
const struct record *trace_producer(const struct trace *trace, const clamp_tensor *tensor);
const struct record *trace_blame(const struct trace *trace, const struct blame *blame);

#endif
