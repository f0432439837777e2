/* Telling formats apart by how they begin, and the headers of those that hold one array. */
#ifndef IO_FORMATS_H
#define IO_FORMATS_H

#include "io/stored.h"

bool is_idx(const struct source *source);
bool is_npy(const struct source *source);
bool is_safetensors(const struct source *source);
bool may_be_npz(const struct source *source); /* only its list of members tells for sure */

/* Fails, saying what the file seems to be and what to do. `wanted` is such as "a .npy file". */
bool refuse_format(const struct source *source, const char *wanted);

/* These leave the source at the first element. */
bool idx_read_header(struct source *source, struct stored *stored);
bool npy_read_header(struct source *source, struct stored *stored);

/* The same, but a type that cannot be read is no failure: `stored` then has none. `descr` is as
 * NumPy spells it. */
enum { NPY_DESCR_SIZE = 32 };
bool npy_list_header(struct source *source, struct stored *stored, char descr[NPY_DESCR_SIZE]);

/* Fails, saying what to do about such a type. */
bool npy_refuse_type(const struct source *source, const char *descr);

#define NPY_MAGIC "\x93NUMPY"
enum { NPY_MAGIC_SIZE = sizeof NPY_MAGIC - 1 };

static inline uint64_t little_endian(const unsigned char *bytes, size_t size)
{
    uint64_t number = 0;
    while (size > 0)
        number = number << 8 | bytes[--size];
    return number;
}

#endif
