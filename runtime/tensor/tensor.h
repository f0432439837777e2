/* Tensors inside the library. Nothing here is recorded for backward.
 *
 * Every tensor that these functions return belongs to the current scope, so callers free nothing;
 * object_ref keeps one longer. Once the context has failed they return the placeholder and do
 * nothing, so a run of calls needs no checks. */
#ifndef TENSOR_TENSOR_H
#define TENSOR_TENSOR_H

#include "device/launch.h"
#include "tensor/shape.h"

#include <clamp/tensor.h>

/* A stretch of a buffer, shared by a tensor and its views. */
struct storage {
    struct object object;
    struct buffer *buffer;
    clamp_dtype dtype;
    int64_t start, count; /* in elements */
    uint64_t version;     /* counts writes in place, so that backward notices stale values */
    int name;             /* a name id, or 0 */

    /* Other storages that are laid out alike, and that a write in place must reach too. The first
     * two point at each other, and the model owns both. */
    struct storage *master;   /* of a parameter's 16-bit copy: its fp32 values */
    struct storage *compute;  /* of a parameter's fp32 values: the 16-bit copy that products read */
    struct storage *rollback; /* counted; of a running statistic: what a skipped step returns to */
    bool is_parameter, read_only;
    bool retired; /* the parameter has moved, and views of this storage are stale */

    /* A frozen parameter starts with one of the two copies, and owns the other if it comes to need
     * it: see offload.h. */
    struct remainder *remainder; /* counted; of a 16-bit copy whose master is offloaded */
    bool stands_for_master;      /* the program takes this 16-bit copy for its fp32 master */
    bool rounds_on_demand; /* these fp32 values get their 16-bit copy from the first product */
    bool owns_link;

    /* See rounded.h. */
    struct storage *rounded, *source;
    uint64_t source_version;
    int tape_refs; /* how many of the references are the tape's */

    struct storage *next_exposed, **exposed_at; /* its place in the context's list, if it has one */
};

struct clamp_tensor {
    struct object object;
    clamp_context *ctx;
    clamp_dtype dtype;
    struct shape shape;
    int64_t strides[CLAMP_MAX_RANK]; /* in elements; never negative */
    int64_t offset;                  /* from the storage's start */
    struct storage *storage;         /* NULL if only the shape and type were kept */
    struct node *node;               /* autograd's; counted. NULL if no gradient flows */
    uint64_t origin; /* while probing: the op that made these values (probe/trace.c) */

    struct handle kept;
    int keeps;
    bool expired; /* all that is left of a tensor that has been released */
};

/* What a failed call returns. NULL if `ctx` is. */
clamp_tensor *tensor_placeholder(clamp_context *ctx);

/* The context of the first that is not NULL; NULL if there is none. */
clamp_context *tensors_context(clamp_tensor *const *tensors, int count);

/* Fails unless `tensor` is a user's live tensor of this context. `role` names it in messages. */
bool tensor_check(clamp_context *ctx, const clamp_tensor *tensor, const char *role);

/* For calls that work after an error too. NULL and the placeholder are not live, and no error. */
bool tensor_is_live(const clamp_tensor *tensor, const char *role);

/* Contiguous, with undefined contents. */
clamp_tensor *tensor_new(clamp_context *ctx, clamp_dtype dtype, struct shape shape);
clamp_tensor *tensor_new_for(clamp_context *ctx, clamp_dtype dtype, struct shape shape,
                             enum lifetime lifetime);
clamp_tensor *tensor_zeros(clamp_context *ctx, clamp_dtype dtype, struct shape shape);

/* Takes over the reference to `buffer`, even on failure. */
clamp_tensor *tensor_in_buffer(clamp_context *ctx, struct buffer *buffer, clamp_dtype dtype,
                               int64_t start, struct shape shape);

/* A contiguous tensor with a storage of its own, inside `flat` from element `start` on. */
clamp_tensor *tensor_within(const clamp_tensor *flat, int64_t start, struct shape shape);

/* Another handle to the same elements, with no node. Change its geometry to make a view. */
clamp_tensor *tensor_alias(const clamp_tensor *tensor);

/* The shape and type alone. */
clamp_tensor *tensor_metadata(const clamp_tensor *tensor);

/* The same elements in a storage that is laid out like the tensor's; NULL if that is. */
clamp_tensor *tensor_view_in(const clamp_tensor *tensor, struct storage *storage);

/* All of a storage, in a handle that nobody owns or counts. */
clamp_tensor storage_whole(clamp_context *ctx, struct storage *storage);

/* To read: the same elements in the master if there is one, else in the tensor's own storage. An
 * offloaded master is rebuilt, and lasts as long as the result. */
clamp_tensor *tensor_most_precise(const clamp_tensor *tensor);

/* Makes these each other's master and compute copy. The second takes the first's name. */
void storage_link_compute_copy(struct storage *master, struct storage *compute);

/* Undoes that, from either side. */
void storage_unlink(struct storage *storage);

static inline bool storage_has_master(const struct storage *storage)
{
    return storage->master || storage->remainder;
}

/* A storage has at most one link. NULL if it has none. */
static inline struct storage *storage_linked(const struct storage *storage)
{
    return storage->master    ? storage->master
           : storage->compute ? storage->compute
                              : storage->rollback;
}

static inline int64_t tensor_count(const clamp_tensor *tensor)
{
    return shape_count(tensor->shape);
}

/* Where its first element is in its buffer. */
static inline int64_t tensor_start(const clamp_tensor *tensor)
{
    return tensor->storage->start + tensor->offset;
}

/* The size of an axis, which may be negative; 1 for axes that the tensor lacks. */
static inline int64_t tensor_dim(const clamp_tensor *tensor, int axis)
{
    int resolved = axis < 0 ? axis + tensor->shape.rank : axis;
    return resolved >= 0 && resolved < tensor->shape.rank ? tensor->shape.dims[resolved] : 1;
}

/* A kernel's TENSOR(x) parameter. NULL is absent. The kernel sees the first element; strides are
 * for the caller to pass, or to rule out with tensor_contiguous. */
struct arg arg_tensor(const clamp_tensor *tensor);

/* A plain pointer parameter, for a tensor that is all of its buffer, as tensor_new's are. */
struct arg arg_whole(const clamp_tensor *tensor);

/* ---- view.c: no data moves unless it says so. Arguments must be valid. ---- */

bool tensor_is_contiguous(const clamp_tensor *tensor);
void tensor_set_contiguous_strides(clamp_tensor *tensor);
clamp_tensor *tensor_reshape(clamp_tensor *tensor, struct shape shape); /* copies if it must */
clamp_tensor *tensor_permute(const clamp_tensor *tensor, const int *order);
clamp_tensor *tensor_transpose(const clamp_tensor *tensor, int axis_a, int axis_b);
clamp_tensor *tensor_expand(const clamp_tensor *tensor, struct shape shape);
clamp_tensor *tensor_slice(const clamp_tensor *tensor, int axis, int64_t start, int64_t count,
                           int64_t step);

/* ---- copy.c: `from` broadcasts to `to`, and is converted. Linked storages are not touched. ----
 */

void tensor_copy(clamp_tensor *to, const clamp_tensor *from);
void tensor_fill(clamp_tensor *tensor, double value);
void tensor_accumulate(clamp_tensor *to, const clamp_tensor *from);

/* from * factor, clipped to [-limit, limit]. A NULL factor makes it a plain copy. */
void tensor_copy_scaled(clamp_tensor *to, const clamp_tensor *from, const clamp_tensor *factor,
                        double limit);

/* A contiguous copy. */
clamp_tensor *tensor_clone(const clamp_tensor *tensor, clamp_dtype dtype);

/* The tensor itself if it already qualifies, else a contiguous copy. Both pass NULL through. */
clamp_tensor *tensor_contiguous(clamp_tensor *tensor);
clamp_tensor *tensor_as(clamp_tensor *tensor, clamp_dtype dtype);

/* A write in place: copies to the tensor and its linked storage, and counts a new version. */
void tensor_assign(clamp_tensor *to, const clamp_tensor *from);

/* The last two of those, for a tensor that has been given `values` in some other way. */
void tensor_note_write(clamp_tensor *tensor, const clamp_tensor *values);

/* ---- sharing.c ---- */

/* Goes by first and last elements, so views that interleave count too. NULL overlaps nothing. */
bool tensors_may_overlap(const clamp_tensor *a, const clamp_tensor *b);

/* `source`, or a copy if writing to `target` might change it. Passes NULL through. */
const clamp_tensor *tensor_apart_from(const clamp_tensor *source, const clamp_tensor *target);

/* The program can make other storages on this one's memory, by wrapping or adopting it. From now on
 * they hear of each other's writes. Accepts NULL and the placeholder. */
void tensor_expose(const clamp_tensor *tensor);
void storage_withdraw(struct storage *storage);

/* Counts a new version of its storage, and of each exposed one that it overlaps. */
void tensor_count_write(const clamp_tensor *tensor);

/* Brings up to date the 16-bit copy of each other fp32 storage that it overlaps. */
void tensor_refresh_copies(const clamp_tensor *tensor);

/* Whether this handle is the only way to its memory. */
bool tensor_is_unshared(const clamp_tensor *tensor);

/* tensor_check, and more. */
bool tensor_check_writable(clamp_context *ctx, const clamp_tensor *tensor, const char *role);
bool tensor_check_contiguous(clamp_context *ctx, const clamp_tensor *tensor, const char *role);

/* ---- transfer.c: the tensor must be contiguous, and `data` of its type. ---- */

bool tensor_upload(clamp_tensor *tensor, const void *data);
bool tensor_download(const clamp_tensor *tensor, void *data);

#endif
