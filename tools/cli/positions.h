/* Reading a checkpoint's positions without loading it. Unlike a load, this allows for a file that
 * lacks one. */
#ifndef CLI_POSITIONS_H
#define CLI_POSITIONS_H

#include <clamp/weights.h>

#include <stdio.h>
#include <stdlib.h>

/* Every checkpoint of `clamp train` has this one. */
#define SEED_POSITION "shuffle_seed"

/* False, and *value stays, if the file has none of that name. */
static inline bool read_position(const clamp_weights *file, const char *name, int64_t *value)
{
    char key[128];
    snprintf(key, sizeof key, "clamp.position.%s", name);
    const char *text = clamp_weights_metadata(file, key);
    if (text)
        *value = strtoll(text, NULL, 10);
    return text;
}

#endif
