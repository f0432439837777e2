/* Shapes and axes. */
#ifndef TENSOR_SHAPE_H
#define TENSOR_SHAPE_H

#include "tensor/dtype.h"

struct shape {
    int rank;
    int64_t dims[CLAMP_MAX_RANK];
};

#define SHAPE(...)                                                                                 \
    ((struct shape){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})
#define SCALAR_SHAPE ((struct shape){0})

/* Saturates at INT64_MAX. */
int64_t shape_count(struct shape shape);

/* The product of dims[begin..end). */
int64_t shape_product(struct shape shape, int begin, int end);

bool shape_equal(struct shape a, struct shape b);

/* The shape that both broadcast to, by NumPy's rules. False if there is none. */
bool shape_broadcast(struct shape a, struct shape b, struct shape *result);
bool shape_broadcasts_to(struct shape from, struct shape to);

struct shape shape_without(struct shape shape, int axis);
struct shape shape_with(struct shape shape, int axis, int64_t size); /* needs rank < the maximum */

/* A user's list as a shape. Sizes are not checked until a tensor is made. */
bool shape_from_dims(clamp_context *ctx, clamp_dims dims, struct shape *shape);

/* Fails unless a tensor can have this shape. */
bool shape_check(clamp_context *ctx, struct shape shape);

/* A user's axis, which may be negative, as one from 0 to rank - 1. A scalar has the axis 0. */
bool axis_resolve(clamp_context *ctx, int64_t given, int rank, int *axis);

/* Such as "[256, 784]". Valid to the end of the enclosing block. */
#define SHAPE_TEXT(shape) shape_text(shape, (char[SHAPE_TEXT_SIZE]){0})
enum { SHAPE_TEXT_SIZE = 24 * CLAMP_MAX_RANK };
const char *shape_text(struct shape shape, char *buffer);

#endif
