#include "support/files.h"

#include <unistd.h>

#define ENTRY(name, type, shape, offsets)                                                          \
    "\"" name "\":{\"dtype\":\"" type "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"
#define CHECK_REFUSED(path, ...)                                                                   \
    (CHECK(!clamp_weights_open(ctx, path)), CHECK_ERROR(CLAMP_ERROR_FILE, __VA_ARGS__))

static const char *with_zeros(const char *header, size_t data_size)
{
    static const char zeros[64];
    return write_safetensors(temp_path("made"), header, zeros, data_size);
}

TEST(reads_each_type_that_python_writes)
{
    clamp_weights *file = clamp_weights_open(ctx, FORMAT_FIXTURE("types.safetensors"));
    const struct {
        const char *name, *stored_type;
        clamp_dtype dtype;
    } cases[] = {{"f64", "F64", CLAMP_F32},    {"f32", "F32", CLAMP_F32}, {"f16", "F16", CLAMP_F16},
                 {"bf16", "BF16", CLAMP_BF16}, {"i64", "I64", CLAMP_I32}, {"i32", "I32", CLAMP_I32},
                 {"i16", "I16", CLAMP_I32},    {"i8", "I8", CLAMP_I32}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const clamp_weights_entry *entry = clamp_weights_find(file, cases[i].name);
        CHECK(entry && entry->readable && entry->dtype == cases[i].dtype && entry->count == 6 &&
              entry->shape.count == 2 && entry->shape.values[1] == 3 &&
              strcmp(entry->stored_type, cases[i].stored_type) == 0);
        clamp_tensor *tensor = clamp_weights_tensor(file, cases[i].name);
        CHECK(same_bits(tensor, VECTOR(cases[i].dtype, -2, -1, 0, 1, 2, 3)));
        CHECK(strcmp(clamp_tensor_name(tensor), cases[i].name) == 0);
    }
    CHECK_VALUES(clamp_weights_tensor(file, "u8"), 0, 0, 1, 2, 3, 4, 5);
    CHECK_VALUES(clamp_weights_tensor(file, "bool"), 0, 0, 0, 0, 1, 1, 1);
    CHECK_VALUES(clamp_weights_tensor(file, "gr\u00f6\u00dfe"), 0, 1);
    CHECK_EQ(clamp_tensor_size(clamp_weights_tensor(file, "empty"), 1), 3);
    CHECK(strcmp(clamp_weights_metadata(file, "format"), "pt") == 0);
    CHECK(clamp_weights_at(file, 13) && !clamp_weights_at(file, 14) && !clamp_weights_at(file, -1));

    const clamp_array *scalar = clamp_weights_array(file, "scalar");
    clamp_weights_close(&file);
    CHECK(!file && scalar && scalar->shape.count == 0 && *(const float *)scalar->data == 2.5f);
    clamp_array_free(&scalar);
}

TEST(lists_what_it_cannot_read)
{
    clamp_weights *file = clamp_weights_open(ctx, FORMAT_FIXTURE("types.safetensors"));
    CHECK(!clamp_weights_find(file, "absent") && !clamp_weights_metadata(file, "absent"));
    CHECK(!clamp_weights_array(file, "absent"));
    CHECK_ERROR(CLAMP_ERROR_FILE, "no tensor named \"absent\"");

    file = clamp_weights_open(ctx, with_zeros("{" ENTRY("z", "C64", "1", "0,8") "}", 8));
    const clamp_weights_entry *entry = clamp_weights_find(file, "z");
    CHECK(entry && !entry->readable && strcmp(entry->stored_type, "C64") == 0);
    clamp_weights_tensor(file, "z");
    CHECK_ERROR(CLAMP_ERROR_FILE, "z has the type C64", "Convert");

    file = clamp_weights_open(ctx, with_zeros("{" ENTRY("a", "F4", "6", "0,3") "}", 3));
    entry = clamp_weights_at(file, 0);
    CHECK(entry && !entry->readable && entry->count == 6);
}

TEST(takes_any_order_padding_and_alignment)
{
    const char *header = " {\"b\": {\"data_offsets\": [1, 9], \"shape\": [], \"dtype\": \"F64\"},"
                         "\"__metadata__\": null," ENTRY("a", "U8", "1", "0,1") "}\n   ";
    clamp_weights *file = clamp_weights_open(
        ctx, write_safetensors(temp_path("odd"), header, "\7\0\0\0\0\0\0\xf8\x3f", 9));
    CHECK_VALUES(clamp_weights_tensor(file, "a"), 0, 7);
    CHECK_VALUES(clamp_weights_tensor(file, "b"), 0, 1.5);
    CHECK(clamp_weights_at(file, 0) == clamp_weights_find(file, "a"));
}

TEST(a_null_character_in_the_header_reads_as_the_replacement_character)
{
    const char *header =
        "{\"__metadata__\":{\"value\":\"a\\u0000b\",\"key\\u0000\":\"\\\\u0000\"}," ENTRY(
            "x", "U8", "1", "0,1") "}";
    clamp_weights *file = clamp_weights_open(ctx, with_zeros(header, 1));
    CHECK_VALUES(clamp_weights_tensor(file, "x"), 0, 0);
    const char *value = clamp_weights_metadata(file, "value");
    const char *escaped = clamp_weights_metadata(file, "key\ufffd");
    CHECK(value && strcmp(value, "a\ufffdb") == 0 && escaped && strcmp(escaped, "\\u0000") == 0);
}

TEST(a_header_length_is_not_taken_for_a_magic_number)
{
    const size_t lengths[] = {0x0280, 0x088b1f, 0x080000}; /* pickle, gzip, IDX */
    static char header[0x088b1f + 1];
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        snprintf(header, sizeof header, "%-*s", (int)lengths[i], "{}");
        CHECK(clamp_weights_open(ctx, with_zeros(header, 0)));
    }
}

TEST(refuses_headers_that_do_not_add_up)
{
#define A ENTRY("a", "F32", "1", "0,4")
    const struct {
        const char *header;
        size_t data_size;
        const char *message;
    } cases[] = {
        {"{" A "," A "}", 4, "duplicate"},
        {"{" A "," ENTRY("b", "F32", "1", "2,6") "}", 6, "a and b overlap"},
        {"{" A "," ENTRY("b", "F32", "1", "8,12") "}", 12, "gap of 4 bytes before b"},
        {"{" A "}", 3, "only 3 follow"},
        {"{" A "}", 5, "stray bytes"},
        {"{" A, 4, "damaged header"},
        {"{\"a\":1}", 0, "a needs a dtype"},
        {"{\"__metadata__\":{\"n\":1}}", 0, "must hold strings"},
        {"{" ENTRY("\xff", "F32", "1", "0,4") "}", 4, "byte 0xff"},
        {"{" ENTRY("a", "F32", "2", "0,4") "}", 4, "take 8 bytes, but its offsets span 4"},
        {"{" ENTRY("a", "F32", "-1", "0,4") "}", 4, "whole numbers"},
        {"{" ENTRY("a", "F32", "1.0", "0,4") "}", 4, "whole numbers"},
        {"{" ENTRY("a", "F32", "1", "4,0") "}", 4, "rising"},
        {"{" ENTRY("a", "F32", "1", "0,4,8") "}", 4, "rising"},
        {"{" ENTRY("a", "F32", "4294967296,4294967296", "0,0") "}", 0, "impossible"},
        {"{" ENTRY("a", "U8", "1000000000000", "0,1000000000000") "}", 4, "cut off"},
        {"{" ENTRY("a", "?", "1", "0,9223372036854775807") "}", 4, "cut off"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CHECK_REFUSED(with_zeros(cases[i].header, cases[i].data_size), cases[i].message);

    const char *path = write_file(temp_path("long"), "\0\0\0\4\0\0\0\0{", 9);
    CHECK_REFUSED(path, "cut off");
    CHECK(truncate(path, 1 << 27) == 0);
    CHECK_REFUSED(path, "header of 67108864 bytes, past the limit");
}

TEST(refuses_every_cut)
{
    struct bytes whole = file_bytes(FORMAT_FIXTURE("prefixed.safetensors"));
    const char *path = temp_path("cut");
    for (size_t size = 1; size < whole.size; size++)
        CHECK_REFUSED(write_file(path, whole.data, size), "cut off");

    clamp_weights *file = clamp_weights_open(ctx, write_file(path, whole.data, whole.size));
    CHECK(truncate(path, 10) == 0 && !clamp_weights_array(file, "transformer.fc.bias"));
    CHECK_ERROR(CLAMP_ERROR_FILE, "cut off");
}

TEST(says_what_a_wrong_file_is)
{
    const char pointer[] = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n";
    CHECK_REFUSED(write_file(temp_path("pointer"), pointer, strlen(pointer)), "git lfs pull");
    const char index[] =
        "{\n  \"metadata\": {\n    \"total_size\": 8\n  },\n  \"weight_map\": {}\n}";
    CHECK_REFUSED(write_file(temp_path("index"), index, strlen(index)), "index", "shards");
    CHECK_REFUSED(write_file(temp_path("config"), "{\"n_head\": 4}", 13), "is JSON text");
    CHECK_REFUSED(FORMAT_FIXTURE("zipped.pt"), "zipped pickle", "save_file");
    CHECK_REFUSED(FORMAT_FIXTURE("legacy.pt"), "Python pickle", "save_file");
    CHECK_REFUSED(FORMAT_FIXTURE("f4.npy"), "not a safetensors or .npz file", "is a .npy file");
}

TEST(what_is_saved_comes_back_aligned)
{
    const char *path = temp_path("saved");
    const clamp_named_tensor tensors[] = {
        {"bytes", VECTOR(CLAMP_U8, 1, 2, 3)},
        {"half", VECTOR(CLAMP_F16, 65504, INFINITY, 0x1p-24)},
        {"\"brain\"\n\u00e9", VECTOR(CLAMP_BF16, 1e30)},
        {"view", clamp_transpose(VALUES(CLAMP_F32, CLAMP_DIMS(2, 2), 1, 2, 3, 4), 0, 1)},
        {"scalar", VALUES(CLAMP_I32, CLAMP_SCALAR, -7)},
        {"empty", clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(0, 2))},
    };
    CHECK(clamp_weights_save(ctx, path, tensors, COUNT_OF(tensors),
                             CLAMP_SAVE_OPTS(.metadata = (const char *[]){"note", "hi", NULL})));

    clamp_weights *file = clamp_weights_open(ctx, path);
    size_t offset = 8 + (unsigned char)file_bytes(path).data[0];
    for (int i = 0; file && i < (int)COUNT_OF(tensors); i++) {
        CHECK(same_bits(clamp_weights_tensor(file, tensors[i].name), tensors[i].tensor));
        const clamp_weights_entry *entry = clamp_weights_at(file, i);
        CHECK_EQ(offset % clamp_dtype_size(entry->dtype), 0);
        offset += (size_t)entry->count * clamp_dtype_size(entry->dtype);
    }
    CHECK(file && strcmp(clamp_weights_metadata(file, "note"), "hi") == 0);
    CHECK(clamp_weights_save(ctx, path, NULL, 0, NULL) && clamp_weights_open(ctx, path));
}

TEST(a_bad_list_writes_nothing)
{
    const char *path = temp_path("never");
    clamp_tensor *x = VECTOR(CLAMP_F32, 1);
    const struct {
        clamp_named_tensor second;
        const char *message;
    } cases[] = {{{"a", x}, "\"a\" is already taken"},
                 {{"__metadata__", x}, "already taken"},
                 {{"gr\xf6n", x}, "UTF-8"},
                 {{NULL, x}, "tensor 1 has no name"},
                 {{"b", NULL}, "tensor 1 is NULL"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        clamp_weights_save(ctx, path, (clamp_named_tensor[]){{"a", x}, cases[i].second}, 2, NULL);
        CHECK_ERROR(CLAMP_ERROR_ARGUMENT, cases[i].message);
    }
    clamp_weights_save(ctx, path, NULL, 1, NULL);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "NULL");
    clamp_weights_save(ctx, path, NULL, 0,
                       CLAMP_SAVE_OPTS(.metadata = (const char *[]){"key", NULL}));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "no value");
    CHECK(access(path, F_OK) != 0);
}
