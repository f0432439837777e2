/* What the libFuzzer targets share. tools/fuzz builds and runs them. */
#ifndef FUZZ_FUZZ_H
#define FUZZ_FUZZ_H

#include "device/device.h"

#include <clamp/clamp.h>

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A broken promise ends the run, and libFuzzer keeps the input. */
#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_fail(const char *condition, const char *file, int line);

/* A context whose device is only a description: it cannot hold tensors. */
clamp_context *fuzz_open(void);
void fuzz_close(clamp_context *ctx);

/* A folder of this process's own, under $TMPDIR, and a path in it. */
const char *fuzz_folder(void);
struct text fuzz_path(const char *name);

void fuzz_write(const char *path, const void *data, size_t size);

/* The whole file and then a zero byte, to be freed by the caller. */
char *fuzz_read(const char *path, size_t *size);
bool fuzz_same_files(const char *a, const char *b);

/* Requires that a call which `worked` left no error, and that one which did not left
 * CLAMP_ERROR_FILE with the path and a cause. Clears the error, and returns `worked`. */
bool fuzz_outcome(clamp_context *ctx, bool worked, const char *path);

/* Requires that the count is that of the shape, and that every element can be read. */
void fuzz_check_array(const clamp_array *array);

#endif
