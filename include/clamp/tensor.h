/* Tensors: typed, strided views of device memory, row-major as in PyTorch.
 *
 * A tensor that a call returns belongs to the current scope (clamp/context.h). After an error it
 * is a placeholder, which every function accepts. */
#ifndef CLAMP_TENSOR_H
#define CLAMP_TENSOR_H

#include <clamp/base.h>

CLAMP_BEGIN_DECLS

/* A tensor with a copy of `data`, which holds elements of `dtype` in row-major order. */
CLAMP_API clamp_tensor *clamp_from_host(clamp_context *ctx, clamp_dtype dtype, clamp_dims shape,
                                        const void *data);
CLAMP_API clamp_tensor *clamp_zeros(clamp_context *ctx, clamp_dtype dtype, clamp_dims shape);
CLAMP_API clamp_tensor *clamp_full(clamp_context *ctx, clamp_dtype dtype, clamp_dims shape,
                                   double value);

/* start, start + step ... up to but without `stop`, each worked out in double precision. */
CLAMP_API clamp_tensor *clamp_arange(clamp_context *ctx, clamp_dtype dtype, double start,
                                     double stop, double step);

/* With undefined contents, for a kernel of the program's own to fill. */
CLAMP_API clamp_tensor *clamp_empty(clamp_context *ctx, clamp_dtype dtype, clamp_dims shape);

/* Random floats from the context's seed. Uniform numbers lie between `low` and `high`. */
CLAMP_API clamp_tensor *clamp_uniform(clamp_context *ctx, clamp_dtype dtype, clamp_dims shape,
                                      double low, double high);
CLAMP_API clamp_tensor *clamp_normal(clamp_context *ctx, clamp_dtype dtype, clamp_dims shape,
                                     double mean, double std);

/* Lets a tensor outlive its scope, until clamp_release or clamp_close. Returns the tensor. */
CLAMP_API clamp_tensor *clamp_keep(clamp_tensor *tensor);

/* Undoes one clamp_keep. Without one, it takes the tensor from its scope early. Sets *tensor to
 * NULL. Parameters belong to their model and are left alone. */
CLAMP_API void clamp_release(clamp_tensor **tensor);

CLAMP_API clamp_context *clamp_tensor_context(const clamp_tensor *tensor);
CLAMP_API clamp_dtype clamp_tensor_dtype(const clamp_tensor *tensor);
CLAMP_API clamp_dims clamp_tensor_shape(const clamp_tensor *tensor); /* lives with the tensor */
CLAMP_API int64_t clamp_tensor_size(const clamp_tensor *tensor, int axis);
CLAMP_API int64_t clamp_tensor_count(const clamp_tensor *tensor);

/* The name that messages use for the tensor and its views; "" by default. Each distinct name is
 * kept until the context closes, so do not number them by the step. */
CLAMP_API const char *clamp_tensor_name(const clamp_tensor *tensor);
CLAMP_API clamp_tensor *clamp_tensor_set_name(clamp_tensor *tensor, const char *name);

/* Copies all elements to the host, converted to `dtype`. `count` must be the tensor's. Waits for
 * the device. */
CLAMP_API bool clamp_tensor_read(const clamp_tensor *tensor, clamp_dtype dtype, void *data,
                                 int64_t count);

/* The value of a tensor with one element; NaN after an error. Waits for the device. */
CLAMP_API double clamp_tensor_item(const clamp_tensor *tensor);

/* These overwrite a tensor in place, converting as needed, and do not wait. They are not recorded
 * for backward. Writing to a parameter updates its master and its 16-bit copy alike.
 * clamp_tensor_assign broadcasts `source`. */
CLAMP_API bool clamp_tensor_write(clamp_tensor *tensor, clamp_dtype dtype, const void *data,
                                  int64_t count);
CLAMP_API bool clamp_tensor_assign(clamp_tensor *tensor, const clamp_tensor *source);

CLAMP_END_DECLS

#endif
