/* Reference counting, and the objects that a user holds until they free them or close. */
#ifndef CORE_OBJECT_H
#define CORE_OBJECT_H

#include <clamp/base.h>

/* The first member of every counted struct. */
struct object {
    int refs;
    void (*destroy)(void *self);
};

/* A zeroed struct of `size` bytes with one reference. `destroy` frees the struct too. */
void *object_new(clamp_context *ctx, size_t size, void (*destroy)(void *self));

/* Both accept NULL. */
void *object_ref(void *self);
void object_unref(void *self);

/* The user's reference to an object. The context closes any that are left, newest first. */
struct handle {
    clamp_context *ctx; /* NULL while closed */
    void *object;
    struct handle *older, *newer;
};

/* Takes over one reference to `object`, which `handle` is usually part of. */
void handle_open(struct handle *handle, clamp_context *ctx, void *object);
void handle_close(struct handle *handle);

#endif
