/* The one way to run a kernel. */
#ifndef DEVICE_LAUNCH_H
#define DEVICE_LAUNCH_H

#include "device/kernel.h"
#include "device/pool.h"

struct arg {
    enum {
        ARG_INT,
        ARG_FLOAT,
        ARG_BYTES,
        ARG_BUFFER,
        ARG_BUFFER_AND_PAIR, /* two kernel parameters: a pointer and an int2 */
        ARG_TENSOR,          /* three: see CLAMP_TENSOR */
        ARG_INVALID,         /* `bytes` is a message that says why */
    } kind;
    int64_t integer;
    float real;
    const void *bytes;
    size_t size;
    const struct buffer *buffer; /* NULL passes a null pointer */
    cl_int pair[2];
    bool can_overflow; /* a tensor of 16-bit floats */
};

/* An `int` parameter. The launch fails if the value does not fit. */
static inline struct arg arg_int(int64_t value)
{
    return (struct arg){.kind = ARG_INT, .integer = value};
}

static inline struct arg arg_float(double value)
{
    return (struct arg){.kind = ARG_FLOAT, .real = (float)value};
}

static inline struct arg arg_buffer(const struct buffer *buffer)
{
    return (struct arg){.kind = ARG_BUFFER, .buffer = buffer};
}

/* A struct by value. Declare it in a header in cl/, so that both sides share one definition. */
#define ARG_STRUCT(variable)                                                                       \
    ((struct arg){.kind = ARG_BYTES, .bytes = &(variable), .size = sizeof(variable)})

/* The work of a launch: `rows` rows of `items` work-items. Each row is rounded up to whole
 * work-groups, whose size is the kernel's. That size is fixed, because PoCL compiles a kernel again
 * for each. */
struct grid {
    int64_t rows, items;
    int local_size; /* for users' kernels: the size of this launch's work-groups, */
    int64_t first;  /* and the first work-item's index */
};

/* Independent work-items. The count is rounded up, so the kernel checks global_id(). */
static inline struct grid grid_items(int64_t count)
{
    return (struct grid){1, count};
}

/* Work-groups whose work-items share one job: see group_id() in cl/lib/common.h. */
static inline struct grid grid_groups(int64_t count)
{
    return (struct grid){count, 1};
}

static inline bool grid_is_empty(struct grid grid)
{
    return grid.rows == 0 || grid.items == 0;
}

/* How many work-items it takes to stream through `count` elements with FOR_VECTORS. */
int64_t spans_in(const clamp_context *ctx, int64_t count);

#define KERNEL(file, name) ((struct kernel_id){file, name})

/* Does nothing if the context has failed or the grid is empty. */
#define LAUNCH(ctx, kernel, grid, ...)                                                             \
    launch(ctx, kernel, grid, (const struct arg[]){__VA_ARGS__},                                   \
           sizeof((const struct arg[]){__VA_ARGS__}) / sizeof(struct arg))
bool launch(clamp_context *ctx, struct kernel_id id, struct grid grid, const struct arg *args,
            size_t arg_count);

/* For kernels that another library enqueues: pass it launch_event(), then call launch_done. */
cl_event *launch_event(clamp_context *ctx, cl_event *storage);
bool launch_done(clamp_context *ctx, const char *name, cl_event event);

#endif
