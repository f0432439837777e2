/* An array as it lies in a file, whatever the format, and reading it from there. */
#ifndef IO_STORED_H
#define IO_STORED_H

#include "io/element.h"
#include "io/source.h"

#include <clamp/array.h>

enum { MAX_STORED_RANK = 32 };

struct stored {
    const char *name; /* within the file; NULL if the file is one array */
    const struct element *type;
    bool big_endian, column_major;
    int rank;
    int64_t dims[MAX_STORED_RANK];
    int64_t count; /* set by stored_count_elements */
};

/* Both fail on a shape that no file can have. After them, sizes in bits fit in 63. */
bool stored_add_axis(struct source *source, struct stored *stored, int64_t size);
bool stored_count_elements(struct source *source, struct stored *stored);

static inline int64_t stored_bytes(const struct stored *stored)
{
    return stored->count * stored->type->bits / 8;
}

static inline clamp_dims stored_shape(const struct stored *stored)
{
    return (clamp_dims){stored->rank, stored->dims};
}

/* Adds such as "[256, 784]". */
void text_add_dims(struct text *text, clamp_dims dims);

/* Reads the elements, which are next in the source and of a readable type. NULL on failure. */
const clamp_array *stored_read_array(struct source *source, const struct stored *stored);

/* Of the same shape, with undefined contents. NULL on failure. */
const clamp_array *array_new_like(clamp_context *ctx, const clamp_array *model, clamp_dtype dtype);

/* Fails on a shape that only a host array can have. */
bool stored_fits_tensor(struct source *source, const struct stored *stored);

/* Frees the array. A placeholder if that is NULL. */
clamp_tensor *array_into_tensor(clamp_context *ctx, const clamp_array *array);

#endif
