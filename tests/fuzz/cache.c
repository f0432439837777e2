/* An input is a key, a zero byte, and contents. The contents stand in for the entry's file, as
 * they are and with a good checksum, and then are stored and damaged. A hit must be exactly what
 * a store would have written. */
#include "fuzz/fuzz.h"

#include "device/cache.h"

#include <inttypes.h>
#include <stdio.h>
#include <zlib.h>

enum { CHECKSUM_AT = 24, HEADER_SIZE = 32 };

static struct text entry_path(const char *key)
{
    struct text path = fuzz_path("libclamp");
    text_add(&path, "/%016" PRIx64, hash_bytes(key, strlen(key)));
    return path;
}

static bool is_hit(const char *key, const void *file, size_t file_size)
{
    struct text path = entry_path(key);
    fuzz_write(path.chars, file, file_size);
    size_t size, stored_size;
    char *data = cache_load(key, &size);
    if (!data)
        return false;
    REQUIRE(cache_store(key, data, size));
    char *stored = fuzz_read(path.chars, &stored_size);
    REQUIRE(stored_size == file_size && memcmp(stored, file, file_size) == 0);
    free(stored);
    free(data);
    return true;
}

static void try_with_checksum(const char *key, const uint8_t *contents, size_t size)
{
    size_t start = HEADER_SIZE + strlen(key);
    if (size < start)
        return;
    uint8_t *file = malloc(size);
    REQUIRE(file);
    uint64_t checksum = crc32_z(0, contents + start, size - start);
    memcpy(file, contents, size);
    memcpy(file + CHECKSUM_AT, &checksum, sizeof checksum);
    is_hit(key, file, size);
    free(file);
}

static void store_and_damage(const char *key, const uint8_t *contents, size_t size)
{
    size_t loaded_size, file_size;
    REQUIRE(cache_store(key, contents, size));
    char *loaded = cache_load(key, &loaded_size);
    REQUIRE(loaded && loaded_size == size && memcmp(loaded, contents, size) == 0);
    struct text path = entry_path(key);
    char *file = fuzz_read(path.chars, &file_size);
    uint64_t dice = hash_bytes(contents, size);
    REQUIRE(!is_hit(key, file, dice % file_size) && !is_hit(key, file, file_size + 1));
    ((uint8_t *)file)[dice % file_size] ^= 1 << (dice >> 61);
    REQUIRE(!is_hit(key, file, file_size));
    free(file);
    free(loaded);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *key = (const char *)data;
    size_t start = strnlen(key, size) + 1;
    if (start > size)
        return 0;
    REQUIRE(setenv("XDG_CACHE_HOME", fuzz_folder(), true) == 0 &&
            cache_make_folder((char[CACHE_MAX_PATH]){0}));
    is_hit(key, data + start, size - start);
    try_with_checksum(key, data + start, size - start);
    if (size > start)
        store_and_damage(key, data + start, size - start);
    struct text path = entry_path(key);
    remove(path.chars);
    return 0;
}
