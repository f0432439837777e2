#include "core/util.h"
#include "support/files.h"

#include <zip.h>

#define CHECK_REFUSED(path, ...)                                                                   \
    (CHECK(!clamp_weights_open(ctx, path)), CHECK_ERROR(CLAMP_ERROR_FILE, __VA_ARGS__))

/* In a member's record in the list at the archive's end. */
enum { FLAGS = 8, METHOD = 10, PACKED_SIZE = 20, SIZE = 24, RECORD_BYTES = 46 };

static const char *const archives[] = {FORMAT_FIXTURE("stored.npz"), FORMAT_FIXTURE("deflated.npz"),
                                       FORMAT_FIXTURE("zip64.npz")};

static char *find_last(struct bytes *file, const char *part)
{
    char *at = file->data + file->size - strlen(part);
    while (at > file->data && memcmp(at, part, strlen(part)) != 0)
        at--;
    return at;
}

static void set_field(struct bytes *file, const char *member, int field, uint32_t value)
{
    memcpy(find_last(file, member) - RECORD_BYTES + field, &value, field < PACKED_SIZE ? 2 : 4);
}

static const char *written(const struct bytes *file)
{
    return write_file(temp_path("any name"), file->data, file->size);
}

static const char *with_field(const char *path, int field, uint32_t value)
{
    struct bytes file = file_bytes(path);
    set_field(&file, "ids.npy", field, value);
    return written(&file);
}

/* Members named 0`suffix`, 1`suffix` and so on, all with the same contents. */
static const char *zipped(int count, const char *suffix, const void *data, size_t size)
{
    const char *path = temp_path("zipped");
    zip_t *archive = zip_open(path, ZIP_CREATE | ZIP_TRUNCATE, NULL);
    for (int i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "%d%s", i, suffix);
        zip_file_add(archive, name, zip_source_buffer(archive, data, size, 0), 0);
    }
    CHECK(zip_close(archive) == 0);
    return path;
}

TEST(numpys_archives_are_read_as_npy_files_are)
{
    for (size_t i = 0; i < COUNT_OF(archives); i++) {
        clamp_weights *file = clamp_weights_open(ctx, archives[i]);
        CHECK_VALUES(clamp_weights_tensor(file, "ids"), 0, -2, -1, 0, 1, 2, 3);
        CHECK_VALUES(clamp_weights_tensor(file, "fc.weight"), 0, -2, -1, 0, 1, 2, 3);
        CHECK_VALUES(clamp_weights_tensor(file, "mask"), 0, 0, 0, 0, 1, 1, 1);
        CHECK_VALUES(clamp_weights_tensor(file, "größe"), 0, 2.5);
        CHECK_EQ(clamp_tensor_size(clamp_weights_tensor(file, "empty"), 1), 3);
        const clamp_weights_entry *ids = clamp_weights_at(file, 2);
        CHECK(ids && strcmp(ids->name, "ids") == 0 && strcmp(ids->stored_type, "I64") == 0 &&
              ids->dtype == CLAMP_I32 && ids->count == 6 && ids->shape.values[1] == 3);
        CHECK(!clamp_weights_at(file, 9) && !clamp_weights_metadata(file, "format"));
        clamp_weights_close(&file);
    }
    clamp_weights *none = clamp_weights_open(ctx, FORMAT_FIXTURE("no_arrays.npz"));
    CHECK(none && !clamp_weights_at(none, 0));
}

TEST(other_types_are_listed_and_only_reading_them_fails)
{
    clamp_weights *file = clamp_weights_open(ctx, archives[1]);
    const clamp_weights_entry *names = clamp_weights_find(file, "names");
    CHECK(names && !names->readable && strcmp(names->stored_type, "<U3") == 0);
    CHECK(!clamp_weights_array(file, "objects"));
    CHECK_ERROR(CLAMP_ERROR_FILE, "deflated.npz: objects.npy", "object array", "pickle");
    clamp_weights_tensor(file, "fields");
    CHECK_ERROR(CLAMP_ERROR_FILE, "fields.npy", "structured");
    CHECK(clamp_weights_array(file, "ids"));
}

TEST(a_model_loads_from_one)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_linear_new(model, "fc", 3, 2, NULL);
    CHECK(clamp_model_load(model, archives[1], NULL));
    CHECK_VALUES(clamp_model_get(model, "fc.weight"), 0, -2, -1, 0, 1, 2, 3);
    CHECK_VALUES(clamp_model_get(model, "fc.bias"), 0, 10, 20);
}

TEST(damage_is_caught)
{
    struct bytes file = file_bytes(archives[0]);
    *find_last(&file, "\xa0\x41") ^= 1; /* of the bias's 20 */
    clamp_weights *weights = clamp_weights_open(ctx, written(&file));
    CHECK(weights && !clamp_weights_array(weights, "fc.bias"));
    CHECK_ERROR(CLAMP_ERROR_FILE, "fc.bias.npy", "CRC");

    file = file_bytes(archives[0]);
    memcpy(find_last(&file, "empty.npy"), (char[]){'n', 'a', 'm', 'e', 's'}, 5);
    CHECK_REFUSED(written(&file), "two arrays named names");
    file.size -= 30;
    CHECK_REFUSED(written(&file), "cut off");
    CHECK_REFUSED(with_field(archives[0], FLAGS, 1), "ids.npy is encrypted");
    CHECK_REFUSED(with_field(archives[0], METHOD, ZIP_CM_BZIP2), "savez_compressed");
    CHECK_REFUSED(zipped(1, ".npy", "plain words", 11), "0.npy: is not a .npy file");
    CHECK_REFUSED(zipped(1, ".txt", "plain words", 11), "not a safetensors or .npz", "zip archive");
}

TEST(sizes_that_the_file_cannot_hold_are_refused_on_opening)
{
    CHECK_REFUSED(with_field(archives[0], SIZE, 2000000000), "promises 2000000000 bytes");
    CHECK_REFUSED(with_field(archives[1], SIZE, 2000000000), "promises 2000000000 bytes");
    struct bytes file = file_bytes(archives[1]);
    CHECK_REFUSED(with_field(archives[1], PACKED_SIZE, (uint32_t)file.size), "overlap");

    const char huge[] = "\x93NUMPY\1\0\x3d\0"
                        "{'descr':'<f4','fortran_order':False,'shape':(100000000000,)}";
    CHECK_REFUSED(zipped(1, ".npy", huge, sizeof huge - 1), "promises 400000000000 more bytes");

    static char noise[300000];
    for (size_t i = 0; i < sizeof noise; i++)
        noise[i] = (char)(hash_bytes(&i, sizeof i) >> 32);
    FILE *bomb = fopen(zipped(1, ".npy", noise, sizeof noise), "r+b");
    fseek(bomb, -(long)sizeof file.data / 2, SEEK_END);
    file.size = fread(file.data, 1, sizeof file.data, bomb);
    set_field(&file, "0.npy", METHOD, ZIP_CM_DEFLATE);
    set_field(&file, "0.npy", SIZE, 300000000);
    fseek(bomb, -(long)file.size, SEEK_END);
    CHECK(fwrite(file.data, file.size, 1, bomb) == 1 && fclose(bomb) == 0);
    CHECK_REFUSED(temp_path("zipped"), "unpack to 300000000 bytes", "zip bomb");

    CHECK_REFUSED(zipped(100001, "", "", 0), "100001 members", "limit of 100000");
}
