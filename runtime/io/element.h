/* The element types that files hold, and what they become when loaded. */
#ifndef IO_ELEMENT_H
#define IO_ELEMENT_H

#include "io/fp8.h"

struct element {
    const char *name;  /* safetensors' */
    const char *numpy; /* without the byte order; NULL if NumPy lacks it */
    int idx;           /* IDX's code, or 0 */
    int bits;
    enum conversion {
        UNREADABLE,
        AS_IS,
        FROM_BOOL,
        FROM_SIGNED,
        FROM_UNSIGNED,
        FROM_DOUBLE,
        FROM_FP8
    } how;
    clamp_dtype dtype;
    const struct fp8_format *fp8;
};

/* NULL if there is none. */
const struct element *element_named(const char *name);
const struct element *element_of_numpy(const char *code);
const struct element *element_of_idx(int code);

const struct element *element_of_dtype(clamp_dtype dtype);

void elements_swap_bytes(const struct element *type, void *data, size_t count);

/* From the host's byte order to `type->dtype`. Returns how many were converted: it stops at one
 * that would not survive, and describes that in `value`. */
size_t elements_convert(const struct element *type, void *to, const void *from, size_t count,
                        struct text *value);

#endif
