/* Whatever loads must load the same when it is written again in the other byte and axis order. */
#include "fuzz/arrays.h"

#include "io/formats.h"

static size_t write_header(uint8_t *to, const clamp_array *array)
{
    struct text header = {0};
    text_add(&header, "{'shape':(");
    for (int64_t axis = 0; axis < array->shape.count; axis++)
        text_add(&header, "%lld,", (long long)array->shape.values[axis]);
    text_add(&header, "),'fortran_order':True,'descr':'>%s'}",
             element_of_dtype(array->dtype)->numpy);
    const uint8_t start[] = {0x93, 'N', 'U', 'M',           'P',
                             'Y',  1,   0,   header.length, header.length >> 8};
    memcpy(to, start, sizeof start);
    memcpy(to + sizeof start, header.chars, header.length);
    return sizeof start + header.length;
}

static int64_t column_major_place(clamp_dims shape, int64_t index)
{
    int64_t place = 0;
    for (int64_t axis = shape.count - 1; axis >= 0; axis--) {
        place = place * shape.values[axis] + index % shape.values[axis];
        index /= shape.values[axis];
    }
    return place;
}

static void check_round_trip(clamp_context *ctx, const clamp_array *array)
{
    size_t width = clamp_dtype_size(array->dtype), bytes = (size_t)array->count * width;
    uint8_t *file = malloc(sizeof(struct text) + bytes);
    REQUIRE(file);
    size_t start = write_header(file, array);
    for (int64_t i = 0; i < array->count; i++) {
        uint8_t *to = file + start + column_major_place(array->shape, i) * width;
        for (size_t byte = 0; byte < width; byte++)
            to[width - 1 - byte] = ((const uint8_t *)array->data)[i * width + byte];
    }
    const clamp_array *again = load_array(ctx, file, start + bytes);
    REQUIRE(again && same_arrays(array, again));
    free(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    clamp_context *ctx = fuzz_open();
    const clamp_array *array = load_array_every_way(ctx, data, size);
    if (array)
        check_round_trip(ctx, array);
    fuzz_close(ctx);
    return 0;
}
