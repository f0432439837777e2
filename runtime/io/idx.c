/* IDX, the format of MNIST: two zeros, the type, the rank, then sizes and elements, big-endian. */
#include "io/formats.h"

bool idx_read_header(struct source *source, struct stored *stored)
{
    unsigned char magic[4], size[4];
    if (!source_read(source, magic, sizeof magic))
        return false;
    *stored = (struct stored){.type = element_of_idx(magic[2]), .big_endian = true};
    for (int axis = 0; axis < magic[3]; axis++)
        if (!source_read(source, size, sizeof size) ||
            !stored_add_axis(source, stored, __builtin_bswap32(little_endian(size, sizeof size))))
            return false;
    return stored_count_elements(source, stored);
}
