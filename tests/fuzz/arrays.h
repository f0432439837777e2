/* For the formats that hold one array. */
#ifndef FUZZ_ARRAYS_H
#define FUZZ_ARRAYS_H

#include "fuzz/fuzz.h"

/* These bytes as a file; NULL if it is refused. */
const clamp_array *load_array(clamp_context *ctx, const void *data, size_t size);

/* The same, and requires that gzip changes nothing and that one byte less is refused. */
const clamp_array *load_array_every_way(clamp_context *ctx, const uint8_t *data, size_t size);

bool same_arrays(const clamp_array *a, const clamp_array *b);

#endif
