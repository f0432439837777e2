#include "fuzz/arrays.h"

#define ZLIB_CONST
#include <zlib.h>

const clamp_array *load_array(clamp_context *ctx, const void *data, size_t size)
{
    struct text path = fuzz_path("array");
    fuzz_write(path.chars, data, size);
    const clamp_array *array = clamp_array_load(ctx, path.chars);
    if (fuzz_outcome(ctx, array, path.chars))
        fuzz_check_array(array);
    return array;
}

/* Adds a member with a good checksum, which a fuzzer would never hit upon. */
static size_t add_gzip_member(uint8_t *to, size_t room, const uint8_t *data, size_t size)
{
    enum { SMALLEST_WINDOW = 9, AS_GZIP = 16 };
    z_stream stream = {.next_in = data, .avail_in = size, .next_out = to, .avail_out = room};
    REQUIRE(deflateInit2(&stream, 1, Z_DEFLATED, SMALLEST_WINDOW + AS_GZIP, 1, 0) == Z_OK);
    REQUIRE(deflate(&stream, Z_FINISH) == Z_STREAM_END && deflateEnd(&stream) == Z_OK);
    return stream.total_out;
}

static const clamp_array *load_gzipped(clamp_context *ctx, const uint8_t *data, size_t size)
{
    size_t room = 2 * size + 256, cut = hash_bytes(data, size) % (size + 1);
    uint8_t *packed = malloc(room);
    REQUIRE(packed);
    size_t used = add_gzip_member(packed, room, data, cut);
    used += add_gzip_member(packed + used, room - used, data + cut, size - cut);
    const clamp_array *array = load_array(ctx, packed, used);
    free(packed);
    return array;
}

const clamp_array *load_array_every_way(clamp_context *ctx, const uint8_t *data, size_t size)
{
    const clamp_array *array = load_array(ctx, data, size);
    if (size == 0 || data[0] != 0x1f) {
        const clamp_array *unpacked = load_gzipped(ctx, data, size);
        REQUIRE(array ? unpacked && same_arrays(array, unpacked) : !unpacked);
    }
    REQUIRE(!array || !load_array(ctx, data, size - 1));
    return array;
}

bool same_arrays(const clamp_array *a, const clamp_array *b)
{
    return a->dtype == b->dtype && a->shape.count == b->shape.count &&
           memcmp(a->shape.values, b->shape.values, (size_t)a->shape.count * sizeof(int64_t)) ==
               0 &&
           memcmp(a->data, b->data, (size_t)a->count * clamp_dtype_size(a->dtype)) == 0;
}
