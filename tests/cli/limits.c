/* Sizes past the limits. The large files are sparse, and take no room on the disk. */
#include "support/files.h"
#include "support/tiny_gpt.h"

#include <sys/resource.h>
#include <unistd.h>
#include <zlib.h>

#define GIB ((int64_t)1 << 30)

static const char *lengthened(const char *path, int64_t size)
{
    CHECK(truncate(path, size) == 0);
    return path;
}

/* Of zeros, in rows of 1 MiB. */
static const char *large_idx(int64_t rows)
{
    const uint8_t header[] = {0, 0, 8, 2, 0, rows >> 16, rows >> 8, rows, 0, 0x10, 0, 0};
    return lengthened(write_file(temp_path("large"), header, sizeof header),
                      (int64_t)sizeof header + (rows << 20));
}

/* A valid file: 1 GiB of zeros in 1 MB. */
static const char *gzip_bomb(void)
{
    static const char row[1 << 20], header[] = {0, 0, 8, 2, 0, 0, 4, 0, 0, 0x10, 0, 0};
    const char *path = temp_path("bomb"), *row_path = temp_path("row");
    gzFile start = gzopen(path, "wb"), rest = gzopen(row_path, "wb");
    CHECK(gzwrite(start, header, sizeof header) > 0 && gzclose(start) == Z_OK);
    CHECK(gzwrite(rest, row, sizeof row) > 0 && gzclose(rest) == Z_OK);
    struct bytes member = file_bytes(row_path);
    FILE *file = fopen(path, "ab");
    for (int i = 0; i < 1024; i++)
        fwrite(member.data, member.size, 1, file);
    CHECK(fclose(file) == 0);
    return path;
}

static void check_refusals(void)
{
    const char *bomb = gzip_bomb(), *text = lengthened(write_alphabet(), 8 << 20);
    CHECK_EXIT(CLAMP("train", "--model", "mlp", "--images", bomb, "--labels", bomb), 1,
               "1073741824 bytes", "gzip bomb", "gunzip");
    CHECK_EXIT(CLAMP("inspect", large_idx(4 << 20)), 1, "more memory than this machine has");
    CHECK_EXIT(CLAMP("train", "--model", "mlp", "--batch", "2147483648"), 2, "to 2147483647");
    CHECK_EXIT(CLAMP("train", "--model", "gpt", "--text", text, "--batch", "2147483647"), 1,
               "[8388480, 256] is past the limit of 2000000000 elements");
    CHECK_EXIT(CLAMP("train", "--model", "gpt", "--text", lengthened(text, 2000000001)), 1,
               "past the limit of 2000000000 bytes");

    CHECK(!clamp_policy_load(ctx, text));
    CHECK_ERROR(CLAMP_ERROR_FILE, "over 16 MiB");
    clamp_npy_load(ctx, large_idx(1908));
    CHECK_ERROR(CLAMP_ERROR_FILE, "[1908, 1048576]", "past a tensor's limits");
    const char *weights = write_file(temp_path("weights"), "\1\0\0\2\0\0\0\0{", 9);
    CHECK(!clamp_weights_open(ctx, lengthened(weights, GIB)));
    CHECK_ERROR(CLAMP_ERROR_FILE, "header of 33554433 bytes, past the limit");
}

static int64_t address_space_in_use(void)
{
    struct bytes pages = file_bytes("/proc/self/statm");
    return strtoll(pages.data, NULL, 10) * sysconf(_SC_PAGESIZE);
}

TEST(sizes_past_the_limits_are_refused_also_under_ulimit)
{
    int64_t in_use = address_space_in_use(), limit = in_use + GIB;
    if (in_use > 1024 * GIB) {
        printf("(without ulimit, as a sanitizer or the driver reserves terabytes) ");
        check_refusals();
        return;
    }
    setenv("MALLOC_ARENA_MAX", "1", true); /* or each of a child's threads reserves 64 MiB */
    struct rlimit usual;
    CHECK(in_use > 0 && getrlimit(RLIMIT_AS, &usual) == 0);
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){(rlim_t)limit, usual.rlim_max}) == 0);
    check_refusals();
    CHECK_EXIT(CLAMP("inspect", large_idx((limit >> 20) + 1)), 1, "takes more memory than");
    CHECK(!clamp_array_load(ctx, large_idx((limit >> 20) - 1)));
    CHECK_ERROR(CLAMP_ERROR_MEMORY, "out of memory");
    setrlimit(RLIMIT_AS, &usual);
}
