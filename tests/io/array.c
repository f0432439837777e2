/* IDX and .npy files, and how any file is replaced. */
#include "support/files.h"

#include <dirent.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#define LITERAL(string) string, sizeof(string) - 1
#define LOAD(name) clamp_npy_load(ctx, FORMAT_FIXTURE(name ".npy"))
#define CHECK_REFUSED(path, ...)                                                                   \
    (CHECK(!clamp_array_load(ctx, path)), CHECK_ERROR(CLAMP_ERROR_FILE, __VA_ARGS__))

/* [2, 3] of u8 */
#define SMALL_IDX "\0\0\x08\2\0\0\0\2\0\0\0\3\1\2\3\4\5\6"

static const char *scratch(void)
{
    static const char *path;
    return path ? path : (path = temp_path("scratch"));
}

static const char *plain(const void *data, size_t size)
{
    return write_file(scratch(), data, size);
}

/* Adds a gzip member to the scratch file; mode "wb" empties it first. */
static const char *gzipped(const char *mode, const void *data, size_t size)
{
    gzFile file = gzopen(scratch(), mode);
    CHECK(gzwrite(file, data, (unsigned)size) == (int)size && gzclose(file) == Z_OK);
    return scratch();
}

/* With four bytes of data. */
static const char *npy_with_header(const char *header)
{
    char bytes[512] = "\x93NUMPY\1";
    int length = snprintf(bytes + 10, sizeof bytes - 10, "%s", header);
    bytes[8] = (char)length;
    bytes[10 + length] = 7;
    return plain(bytes, 10 + (size_t)length + 4);
}

static bool has_shape(clamp_dims shape, clamp_dims expected)
{
    return shape.count == expected.count &&
           !memcmp(shape.values, expected.values, (size_t)shape.count * sizeof *shape.values);
}

TEST(reads_each_numpy_type)
{
    const struct {
        clamp_tensor *tensor;
        clamp_dtype dtype;
    } signed_cases[] = {
        {LOAD("f2"), CLAMP_F16},
        {LOAD("f4"), CLAMP_F32},
        {LOAD("f8"), CLAMP_F32},
        {LOAD("i1"), CLAMP_I32},
        {LOAD("i2"), CLAMP_I32},
        {LOAD("i4"), CLAMP_I32},
        {LOAD("i8"), CLAMP_I32},
        {LOAD("f2_big_endian"), CLAMP_F16},
        {LOAD("f8_big_endian"), CLAMP_F32},
        {LOAD("i2_big_endian"), CLAMP_I32},
        {LOAD("version_2"), CLAMP_F32},
        {LOAD("version_3"), CLAMP_F32},
    };
    for (size_t i = 0; i < COUNT_OF(signed_cases); i++) {
        CHECK_EQ(clamp_tensor_dtype(signed_cases[i].tensor), signed_cases[i].dtype);
        CHECK(has_shape(clamp_tensor_shape(signed_cases[i].tensor), CLAMP_DIMS(2, 3)));
        CHECK_VALUES(signed_cases[i].tensor, 0, -2, -1, 0, 1, 2, 3);
    }
    clamp_tensor *unsigned_cases[] = {LOAD("u1"), LOAD("u2"), LOAD("u4"), LOAD("u8")};
    for (size_t i = 0; i < COUNT_OF(unsigned_cases); i++) {
        CHECK_EQ(clamp_tensor_dtype(unsigned_cases[i]), i == 0 ? CLAMP_U8 : CLAMP_I32);
        CHECK_VALUES(unsigned_cases[i], 0, 0, 50, 100, 150, 200, 250);
    }
    CHECK(same_bits(LOAD("bool"), VECTOR(CLAMP_U8, 0, 1, 0, 1, 0, 1)));
}

TEST(reads_fortran_order_scalars_and_empty_arrays)
{
    const clamp_array *array = clamp_array_load(ctx, FORMAT_FIXTURE("fortran.npy"));
    CHECK(array && has_shape(array->shape, CLAMP_DIMS(2, 3, 4)) && array->count == 24);
    for (int i = 0; array && i < 24; i++)
        CHECK_EQ(((const int32_t *)array->data)[i], i);
    clamp_array_free(&array);
    CHECK(!array);
    clamp_array_free(&array);

    CHECK_EQ(clamp_tensor_shape(LOAD("scalar")).count, 0);
    CHECK_VALUES(LOAD("scalar"), 0, 2.5);
    array = clamp_array_load(ctx, FORMAT_FIXTURE("empty.npy")); /* left for clamp_close */
    CHECK(array && has_shape(array->shape, CLAMP_DIMS(0, 3)) && array->count == 0 && array->data);
}

TEST(a_value_that_would_not_survive_is_named)
{
    CHECK_VALUES(LOAD("edges_f8"), 0, INFINITY, NAN, 0x1.fffffep127, 0);
    CHECK(same_bits(LOAD("edges_i8"),
                    clamp_from_host(ctx, CLAMP_I32, CLAMP_DIMS(2), (int[]){INT32_MIN, INT32_MAX})));
    CHECK_REFUSED(FORMAT_FIXTURE("past_f4.npy"), "past_f4.npy", "-1e+39", "[1, 0]", "fp32");
    CHECK_REFUSED(FORMAT_FIXTURE("past_i4.npy"), "-2147483649", "[1, 2]", "i32");
    CHECK_REFUSED(FORMAT_FIXTURE("past_i4_unsigned.npy"), "2147483648", "[0]");
    CHECK_REFUSED(plain(LITERAL("\0\0\x0e\0\x7f\xe0\0\0\0\0\0\0")), "index []");
}

TEST(reads_headers_as_other_writers_spell_them)
{
    const char *headers[] = {
        "{'descr':'<i4','fortran_order':False,'shape':(1,)}",
        "{\"shape\": (1L, 1L), \"fortran_order\": True, \"descr\": \"=i4\"}\n",
        " { 'fortran_order' : False , 'descr' : 'i4' , 'shape' : ( ) , }  ",
    };
    for (size_t i = 0; i < COUNT_OF(headers); i++)
        CHECK_VALUES(clamp_npy_load(ctx, npy_with_header(headers[i])), 0, 7);
}

TEST(refuses_damaged_npy_headers)
{
#define WITH_SHAPE(shape) "{'descr': '<i4', 'fortran_order': False, 'shape': " shape "}"
    const char *headers[] = {
        "",
        "{'descr': '<i4', 'shape': (1,)}",
        "{'descr': '<i4', 'descr': '<i4', 'shape': (1,)}",
        "{'descr': '<i4",
        WITH_SHAPE("(-1,)"),
        WITH_SHAPE("(1.0,)"),
        WITH_SHAPE("(1,), 'more': 1"),
        WITH_SHAPE("(1,)") "x",
    };
    for (size_t i = 0; i < COUNT_OF(headers); i++)
        CHECK_REFUSED(npy_with_header(headers[i]), "damaged .npy header");
    CHECK_REFUSED(npy_with_header(WITH_SHAPE("(99999999999999999999999,)")), "impossible");
    CHECK_REFUSED(npy_with_header(WITH_SHAPE("(0, 4294967296, 4294967296)")), "impossible");
    CHECK_REFUSED(npy_with_header(WITH_SHAPE("(1000000000000,)")), "cut off", "only 4 follow");
    CHECK_REFUSED(plain(LITERAL("\x93NUMPY\4\0\0\0")), "version 4.0");
    CHECK_REFUSED(plain(LITERAL("\x93NUMPY\2\0\xff\xff\xff\xff")), "header of 4294967295 bytes");

    const char *deep = npy_with_header(WITH_SHAPE("(1, 1, 1, 1, 1, 1, 1)"));
    CHECK(clamp_array_load(ctx, deep));
    clamp_npy_load(ctx, deep);
    CHECK_ERROR(CLAMP_ERROR_FILE, "past a tensor's limits");
}

TEST(reads_each_idx_type)
{
    const struct {
        const char *data;
        size_t size;
        double first, second;
    } cases[] = {
        {LITERAL("\0\0\x08\1\0\0\0\2\xff\2"), 255, 2},
        {LITERAL("\0\0\x09\1\0\0\0\2\xff\2"), -1, 2},
        {LITERAL("\0\0\x0b\1\0\0\0\2\xff\xfe\1\0"), -2, 256},
        {LITERAL("\0\0\x0c\1\0\0\0\2\xff\xff\xff\xfd\0\1\0\0"), -3, 65536},
        {LITERAL("\0\0\x0d\1\0\0\0\2\x3f\xc0\0\0\xc0\0\0\0"), 1.5, -2},
        {LITERAL("\0\0\x0e\1\0\0\0\2\x3f\xf8\0\0\0\0\0\0\xc0\0\0\0\0\0\0\0"), 1.5, -2},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        CHECK_VALUES(clamp_npy_load(ctx, plain(cases[i].data, cases[i].size)), 0, cases[i].first,
                     cases[i].second);
}

TEST(reads_gzip_of_many_chunks_and_members)
{
    enum { COUNT = 0x030201 };
    static unsigned char values[2 * COUNT];
    uint64_t state = 1;
    for (size_t i = 0; i < sizeof values; i++)
        values[i] = (unsigned char)random_between(&state, 0, 128);
    gzipped("wb", LITERAL("\0\0\x0b\1\0\3\2\1"));
    gzipped("ab", values, 1001);
    const clamp_array *array =
        clamp_array_load(ctx, gzipped("ab", values + 1001, sizeof values - 1001));
    size_t right = 0;
    for (size_t i = 0; array && i < COUNT; i++)
        right += ((const int32_t *)array->data)[i] == values[2 * i] * 256 + values[2 * i + 1];
    CHECK_EQ(right, COUNT);
    clamp_array_free(&array);

    struct bytes npy = file_bytes(FORMAT_FIXTURE("fortran.npy"));
    CHECK(same_bits(clamp_npy_load(ctx, gzipped("wb", npy.data, npy.size)), LOAD("fortran")));
}

TEST(refuses_every_cut_and_any_trailing_byte)
{
    static struct bytes files[3];
    files[0] = file_bytes(FORMAT_FIXTURE("i2.npy"));
    files[1] = file_bytes(plain(LITERAL(SMALL_IDX)));
    files[2] = file_bytes(gzipped("wb", LITERAL(SMALL_IDX)));
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        for (size_t size = 1; size < files[i].size; size++)
            CHECK_REFUSED(plain(files[i].data, size), "cut off");
        CHECK(clamp_array_load(ctx, plain(files[i].data, files[i].size)));
        files[i].data[files[i].size] = 1;
        CHECK_REFUSED(plain(files[i].data, files[i].size + 1), "stray bytes");
    }
    files[2].data[files[2].size - 8] ^= 1; /* the checksum */
    CHECK_REFUSED(plain(files[2].data, files[2].size), "damaged gzip");
}

TEST(zeros_may_pad_a_gzip_stream)
{
    static const char zeros[100000];
    struct bytes file = file_bytes(gzipped("wb", LITERAL(SMALL_IDX)));
    const size_t counts[] = {1, 512, sizeof zeros};
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        CHECK_VALUES(
            clamp_npy_load(ctx, write_temp_file("padded", file.data, file.size, zeros, counts[i])),
            0, 1, 2, 3, 4, 5, 6);
    CHECK_REFUSED(write_temp_file("padded", file.data, file.size, LITERAL("\0\0x")), "stray bytes");
}

TEST(any_damaged_byte_gives_an_array_or_a_refusal)
{
    struct bytes file = file_bytes(FORMAT_FIXTURE("fortran.npy"));
    for (size_t at = 0; at < 80; at++) {
        char original = file.data[at];
        for (const char *byte = "\xff'(,)9 "; *byte; byte++) {
            file.data[at] = *byte;
            const clamp_array *array = clamp_array_load(ctx, plain(file.data, file.size));
            if (array)
                CHECK_EQ(array->count, 24);
            else
                CHECK_ERROR(CLAMP_ERROR_FILE, scratch());
            clamp_array_free(&array);
        }
        file.data[at] = original;
    }
}

TEST(refuses_absurd_sizes_and_gzip_bombs)
{
#define TERABYTE_IDX "\0\0\x08\2\0\x10\0\0\0\x10\0\0"
    CHECK_REFUSED(plain(LITERAL(TERABYTE_IDX)), "promises 1099511627776");
    CHECK_REFUSED(gzipped("wb", LITERAL(TERABYTE_IDX)), "promises 1099511627776", "cannot hold");
    CHECK_REFUSED(plain(LITERAL("\0\0\x08\2\xff\xff\xff\xff\xff\xff\xff\xff")), "impossible");

    static char bomb[1 << 22] = SMALL_IDX;
    CHECK_REFUSED(gzipped("wb", bomb, sizeof bomb), "stray bytes after the 18");
    gzipped("wb", LITERAL("\0\0\x08\1\0\x40\0\0"));
    CHECK(clamp_array_load(ctx, gzipped("ab", bomb, sizeof bomb))); /* as dense, but small */
    bomb[3] = 33;
    CHECK_REFUSED(plain(bomb, 200), "more than 32 axes");
}

TEST(says_what_a_wrong_file_is)
{
    CHECK_REFUSED(FORMAT_FIXTURE("objects.npy"), "object array", "pickle", "astype");
    CHECK_REFUSED(FORMAT_FIXTURE("structured.npy"), "structured");
    CHECK_REFUSED(FORMAT_FIXTURE("complex.npy"), "'<c8'");
    CHECK_REFUSED(FORMAT_FIXTURE("archive.npz"), ".npz", "clamp_weights_open");
    CHECK_REFUSED(FORMAT_FIXTURE("legacy.pt"), "pickle", "numpy.save");
    CHECK_REFUSED(FORMAT_FIXTURE("types.safetensors"), "is a safetensors file");
    CHECK_REFUSED(plain(LITERAL("<!DOCTYPE html>")), "web page");
    CHECK_REFUSED(plain(LITERAL("1,2,3\n")), "not an IDX or .npy file", "CSV", "numpy.save");
    CHECK_REFUSED(plain(LITERAL("\xef\xbb\xbfgr\xc3\xb6\xc3\x9f"
                                "e;label\r\n1,5;2\r\n")),
                  "CSV");
    CHECK_REFUSED(gzipped("wb", LITERAL("7\n3\n")), "CSV");
    CHECK_REFUSED(plain(LITERAL("\xff\xfe"
                                "1\0,\0"
                                "2\0")),
                  "UTF-16");
    CHECK_REFUSED(plain(LITERAL("\x89PNG\r\n")), "picture");
    CHECK_REFUSED(npy_with_header("{'descr': '<V2', 'fortran_order': False, 'shape': (2,)}"),
                  ".view(ml_dtypes.bfloat16).astype(numpy.float32)");
    CHECK_REFUSED(plain(LITERAL("")), "is empty");
    CHECK_REFUSED(FORMAT_FIXTURE(""), "directory");
    CHECK_REFUSED(temp_path("absent"), "absent", "cannot be opened");
    const char *pipe = temp_path("pipe");
    CHECK(mkfifo(pipe, 0600) == 0);
    CHECK_REFUSED(pipe, "pipe or device");

    CHECK(!clamp_array_load(NULL, scratch()) && !clamp_array_load(ctx, NULL));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "clamp_array_load", "NULL");
}

TEST(writes_the_bytes_that_numpy_writes)
{
    const char *paths[] = {FORMAT_FIXTURE("f2.npy"),     FORMAT_FIXTURE("f4.npy"),
                           FORMAT_FIXTURE("u1.npy"),     FORMAT_FIXTURE("vector.npy"),
                           FORMAT_FIXTURE("scalar.npy"), FORMAT_FIXTURE("empty.npy")};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        CHECK(clamp_npy_save(clamp_npy_load(ctx, paths[i]), scratch()));
        CHECKF(same_files(scratch(), paths[i]), "%s differs", paths[i]);
    }
    clamp_tensor *columns = VALUES(CLAMP_BF16, CLAMP_DIMS(3, 2), -2, 1, -1, 2, 0, 3);
    CHECK(clamp_npy_save(clamp_transpose(columns, 0, 1), scratch()));
    CHECK(same_files(scratch(), FORMAT_FIXTURE("f4.npy")));
}

static int files_in(const char *folder)
{
    int count = 0;
    DIR *listing = opendir(folder);
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        count += strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
    if (listing)
        closedir(listing);
    return count;
}

TEST(a_failed_write_leaves_the_old_file_and_no_litter)
{
    const char *folder = temp_path("full"), *path = temp_path("full/x.npy");
    clamp_tensor *large = clamp_zeros(ctx, CLAMP_F32, CLAMP_DIMS(1 << 19));
    CHECK(mkdir(folder, 0700) == 0 && clamp_npy_save(VECTOR(CLAMP_F32, 1), path));

    struct rlimit usual;
    CHECK(getrlimit(RLIMIT_FSIZE, &usual) == 0 && signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, usual.rlim_max});
    bool saved = clamp_npy_save(large, path);
    setrlimit(RLIMIT_FSIZE, &usual);
    CHECK(!saved && !clamp_npy_save(large, path)); /* the error sticks */
    CHECK_ERROR(CLAMP_ERROR_FILE, path, "cannot be written");
    CHECK_VALUES(clamp_npy_load(ctx, path), 0, 1);
    CHECK_EQ(files_in(folder), 1);

    clamp_npy_save(large, folder);
    CHECK_ERROR(CLAMP_ERROR_FILE, "directory");
    clamp_npy_save(large, temp_path("nowhere/x.npy"));
    CHECK_ERROR(CLAMP_ERROR_FILE, "nowhere/x.npy", "cannot be written");
}

TEST(a_write_keeps_links_and_modes)
{
    const char *path = temp_path("kept.npy"), *link = temp_path("link.npy");
    struct stat status = {0};
    mode_t usual = umask(027);
    CHECK(clamp_npy_save(VECTOR(CLAMP_F32, 1), path) && stat(path, &status) == 0);
    CHECK_EQ(status.st_mode & 0777, 0640);
    umask(usual);

    CHECK(chmod(path, 0600) == 0 && symlink(path, link) == 0);
    CHECK(clamp_npy_save(VECTOR(CLAMP_F32, 2), link) && stat(path, &status) == 0);
    CHECK_EQ(status.st_mode & 0777, 0600);
    CHECK_VALUES(clamp_npy_load(ctx, path), 0, 2);
}
