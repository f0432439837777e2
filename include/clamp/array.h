/* Arrays in host memory, and the IDX and NumPy files that they come from.
 *
 * Stored types become the nearest clamp_dtype: 64-bit floats become fp32, booleans u8, and integers
 * other than u8 become i32. A value that would not survive, such as an integer past i32 or a finite
 * number past fp32's range, is an error that names its index. */
#ifndef CLAMP_ARRAY_H
#define CLAMP_ARRAY_H

#include <clamp/base.h>

CLAMP_BEGIN_DECLS

/* Row-major, in the host's byte order. The library owns all of it. An array may have more elements
 * and axes than a tensor: pass parts of it to clamp_from_host. */
typedef struct clamp_array {
    clamp_dtype dtype;
    int reserved;
    clamp_dims shape;
    int64_t count;
    const void *data; /* never NULL */
} clamp_array;

/* Reads an IDX or .npy file, gzipped or plain, whatever its name. The array lives until
 * clamp_array_free or clamp_close. NULL, with CLAMP_ERROR_FILE, if the file cannot be used. */
CLAMP_API const clamp_array *clamp_array_load(clamp_context *ctx, const char *path);

/* Sets *array to NULL. */
CLAMP_API void clamp_array_free(const clamp_array **array);

/* A file that clamp_array_load reads, as a tensor of the current scope. */
CLAMP_API clamp_tensor *clamp_npy_load(clamp_context *ctx, const char *path);

/* Writes a .npy file. NumPy has no bf16, so that is widened to fp32. The file is replaced in one
 * step: a failure leaves the old one. Waits for the device. */
CLAMP_API bool clamp_npy_save(const clamp_tensor *tensor, const char *path);

CLAMP_END_DECLS

#endif
