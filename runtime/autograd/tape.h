/* The tape: one node for each recorded call and for each leaf. A node holds its inputs' nodes, not
 * the inputs, so values that backward does not read are freed with their scope. */
#ifndef AUTOGRAD_TAPE_H
#define AUTOGRAD_TAPE_H

#include "autograd/state.h"

enum grad_state {
    GRAD_NONE,
    GRAD_PENDING, /* backward adds to it */
    GRAD_USED,    /* an optimizer has stepped: it can be read until backward replaces it */
};

/* Which loss scale a gradient carries. */
enum { UNSCALED = 0 };
typedef uint64_t scale_id;

struct node {
    struct object object;
    clamp_dtype grad_dtype;
    clamp_tensor *grad; /* a leaf's gradient; for other nodes, the total during backward */
    enum grad_state state;
    scale_id scale;
    int terms; /* in `grad` so far, counting no further than 2 */
    struct blame
        *blame; /* counted; while probing, for the op that made `grad` non-finite (probe/trace.c) */

    /* Leaves only. Unscaling and clipping are applied as the gradient is read or used. */
    bool is_leaf, frozen;
    const void *model;         /* whose parameter it is, if anyone's, */
    size_t parameter;          /* and its index there */
    clamp_tensor *grad_factor; /* an fp32 scalar, or NULL */
    double grad_limit;
    clamp_tensor *own_grad; /* an adopted 16-bit gradient, while `grad` is its sum in fp32 */
    struct node *next_widened;

    /* Recorded calls only. */
    uint64_t sequence; /* every input's is lower */
    struct op_call call;
    struct node **inputs; /* NULL where no gradient is wanted */
    uint64_t *versions;   /* of the inputs' storages, then the output's */
    scale_id applies_scale;
    int uses; /* by the nodes of the running backward */

    /* Each of several results has a node that only collects its gradient for inputs[0], the call.
     */
    bool is_result;
    int result_index;

    bool spent;        /* backward has freed what it saved */
    bool queued;       /* in the running backward */
    struct node *next; /* to be destroyed */
};

/* Zeroed, with one reference. NULL on failure. */
struct node *node_new(clamp_context *ctx);

bool node_takes_grad(clamp_context *ctx, const struct node *node); /* false for NULL */
bool tensor_requires_grad(const clamp_tensor *tensor);

/* Makes the call's results lead to a new node. `given` are the inputs before any cast. */
void tape_record(struct autograd *state, const struct op_call *call, clamp_tensor *const *given,
                 size_t attrs_size);

static inline struct node *node_of(const struct op_call *call)
{
    return (struct node *)((const char *)call - offsetof(struct node, call));
}

/* From within the backward of `container`, which has just made `output` again: passes its gradient
 * through the nodes newer than `boundary`. Older ones are left to the backward that is running. */
void backward_within(const struct op_call *container, clamp_tensor *output, uint64_t boundary);

/* Frees the saved values, and leaves their shapes. */
void node_release_values(struct node *node);

/* Fails if a saved value has been freed or overwritten. */
bool node_check_values(const struct node *node);

/* leaf.c: moves a leaf to the given state, and forgets any unscaling and clipping. */
void leaf_reset(struct node *leaf, enum grad_state state);

#endif
