/* State that lives on the device for a whole run, outside any scope. */
#ifndef TENSOR_DEVICE_STRUCT_H
#define TENSOR_DEVICE_STRUCT_H

#include "tensor/tensor.h"

/* Device memory for a struct of 32-bit fields, zeroed or with a copy of `initial`. The caller owns
 * the reference; NULL on failure. */
clamp_tensor *device_struct_new(clamp_context *ctx, size_t size, const void *initial);

/* How many structs of this size an array of them has. */
static inline int64_t device_struct_count(const clamp_tensor *array, size_t size)
{
    return tensor_count(array) / (int64_t)(size / sizeof(float));
}

/* A view of such a struct's first field, a float. The caller owns the reference. */
clamp_tensor *device_struct_first_float(const clamp_tensor *device_struct);

#endif
