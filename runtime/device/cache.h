/* Small files under $XDG_CACHE_HOME/libclamp. An entry that is missing, damaged or cannot be
 * written is only a miss, never an error. */
#ifndef DEVICE_CACHE_H
#define DEVICE_CACHE_H

#include <stdbool.h>
#include <stddef.h>

/* The bytes stored under exactly this key, to be freed by the caller; NULL on a miss. */
void *cache_load(const char *key, size_t *size);

enum { CACHE_MAX_PATH = 4096 };

/* Creates the folder and gives its path. False if it cannot be written to. */
bool cache_make_folder(char path[CACHE_MAX_PATH]);

/* Atomic, so processes may share the folder. Returns whether it worked. */
bool cache_store(const char *key, const void *data, size_t size);

#endif
