/* A frozen parameter that is used in 16 bits has only that copy on the device. What rounding took
 * from its fp32 master, the remainder, waits on the host: next to nothing for weights that came
 * from a 16-bit file. So the master can be rebuilt to the bit, and freezing changes no number. */
#ifndef TENSOR_OFFLOAD_H
#define TENSOR_OFFLOAD_H

#include "tensor/tensor.h"

/* What rounding `count` host values of any float type to `narrow` loses. Counted; NULL on failure.
 */
struct remainder *remainder_new(clamp_context *ctx, const void *values, clamp_dtype dtype,
                                int64_t count, clamp_dtype narrow);

/* The same for a contiguous fp32 tensor. Waits for the device. */
struct remainder *remainder_of(const clamp_tensor *values, clamp_dtype narrow);

/* Counts a reference to the remainder, which may be NULL. */
void storage_set_remainder(struct storage *storage, struct remainder *remainder);

/* As tensor_most_precise, but an offloaded master comes back for good, so it may be written to. */
clamp_tensor *tensor_master(const clamp_tensor *tensor);

/* tensor_assign for all of a parameter, from contiguous fp32 values. An offloaded master stays so,
 * for which this waits for the device. */
void tensor_assign_offloaded(clamp_tensor *parameter, const clamp_tensor *values);

/* The same elements in the 16-bit copy of this type, which is made now if it is due. NULL if there
 * is none. */
clamp_tensor *tensor_compute_copy(const clamp_tensor *tensor, clamp_dtype dtype);

/* What the program means by a handle: the master, if the handle stands for that. Passes NULL
 * through. */
static inline clamp_tensor *tensor_as_given(const clamp_tensor *tensor)
{
    return tensor && tensor->storage && tensor->storage->stands_for_master ? tensor_master(tensor)
                                                                           : (clamp_tensor *)tensor;
}

#endif
