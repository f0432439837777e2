/* Macros and small types that every other header uses. */
#ifndef CLAMP_BASE_H
#define CLAMP_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The version of these headers. clamp_version gives that of the library. */
#define CLAMP_VERSION_MAJOR 0
#define CLAMP_VERSION_MINOR 1
#define CLAMP_VERSION_PATCH 0

#ifdef __GNUC__
#define CLAMP_API __attribute__((visibility("default")))
#else
#define CLAMP_API
#endif

#ifdef __cplusplus
#define CLAMP_BEGIN_DECLS extern "C" {
#define CLAMP_END_DECLS }
#else
#define CLAMP_BEGIN_DECLS
#define CLAMP_END_DECLS
#endif

/* Option structs. Pass NULL for all defaults, or name the fields that differ:
 *
 *     clamp_adamw_new(model, CLAMP_ADAMW_OPTS(.lr = 3e-4, .weight_decay = 0));
 *
 * The macro fills in the defaults first, so zero means zero. In C++, or to keep the struct, write
 * `clamp_adam_opts opts = {CLAMP_ADAMW_DEFAULTS};`. Each struct starts with its own size and only
 * ever gains fields at its end. Options are copied: nothing needs to outlive the call.
 *
 * Overriding a default is the point, so the warning about it is switched off here. Define
 * CLAMP_KEEP_OVERRIDE_WARNING to leave it on. */
#define CLAMP_OPTS(type, ...) (&(const type){__VA_ARGS__})
#if defined(__GNUC__) && !defined(__cplusplus) && !defined(CLAMP_KEEP_OVERRIDE_WARNING)
#pragma GCC diagnostic ignored "-Woverride-init"
#endif

CLAMP_BEGIN_DECLS

typedef struct clamp_context clamp_context;
typedef struct clamp_tensor clamp_tensor;

typedef enum clamp_dtype {
    CLAMP_F32,
    CLAMP_F16,  /* IEEE binary16: 11 significant bits, largest value 65504 */
    CLAMP_BF16, /* bfloat16: 8 significant bits, fp32's range */
    CLAMP_I32,
    CLAMP_U8, /* also the type of masks, where non-zero is true */
} clamp_dtype;

#define CLAMP_MAX_RANK 6
#define CLAMP_MAX_ELEMENTS 2000000000 /* per tensor: kernels index with 32 bits */

/* A borrowed list of sizes or axes. Negative axes count from the end. */
typedef struct clamp_dims {
    int64_t count;
    const int64_t *values;
} clamp_dims;

#define CLAMP_DIMS(...)                                                                            \
    ((clamp_dims){sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t),                        \
                  (const int64_t[]){__VA_ARGS__}})
#define CLAMP_SCALAR ((clamp_dims){0, NULL})   /* as a shape */
#define CLAMP_ALL_AXES ((clamp_dims){0, NULL}) /* as the axes of a reduction */

/* The version of the library that is running, such as "0.1.0". */
CLAMP_API const char *clamp_version(void);

/* "fp32", "fp16", "bf16", "i32" or "u8"; "invalid" for anything else. */
CLAMP_API const char *clamp_dtype_name(clamp_dtype dtype);

/* Bytes per element; 0 for an invalid type. */
CLAMP_API size_t clamp_dtype_size(clamp_dtype dtype);

CLAMP_END_DECLS

#endif
