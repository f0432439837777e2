/* Following a backward pass, to act on gradients as soon as they are complete. */
#ifndef AUTOGRAD_WATCH_H
#define AUTOGRAD_WATCH_H

#include "autograd/tape.h"

struct backward_watch {
    /* The nodes in the order they will run. A container's inner nodes are not among them. */
    void (*planned)(void *user, struct node *const *nodes, size_t count);
    void (*passed)(void *user, size_t count); /* that many have been enqueued */
    void *user;
};

/* clamp_backward, of `weight` times the loss. `watch` may be NULL. */
bool backward_weighted(clamp_tensor *loss, double weight, const struct backward_watch *watch);

#endif
