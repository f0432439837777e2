/* Host memory for references, which is freed all at once. */
#ifndef CASES_SCRATCH_H
#define CASES_SCRATCH_H

#include <stddef.h>
#include <stdint.h>

/* Zeroed, and never NULL. */
void *scratch_new(int64_t count, size_t size);
void *scratch_copy(const void *data, size_t size);
void scratch_free_all(void);

/* Returns `memory`. If that is NULL, says so and ends the process with status 1. */
void *or_exit(void *memory);

#endif
