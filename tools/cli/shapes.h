/* Comparing and showing shapes. */
#ifndef CLI_SHAPES_H
#define CLI_SHAPES_H

#include "console.h"

/* Such as "[?, 28, 28]", where a size that may vary is -1. It lives until the end of the statement.
 */
#define SHAPE_TEXT(shape) (shape_text(shape).chars)
struct shape_text {
    char chars[256];
};
struct shape_text shape_text(clamp_dims shape);

json_t *shape_json(clamp_dims shape);

static inline clamp_dims example_shape(clamp_dims examples)
{
    return (clamp_dims){examples.count - 1, examples.values + 1};
}

int64_t shape_product(clamp_dims shape);

/* Whether they are equal once the axes of one element are left out. */
bool same_when_squeezed(clamp_dims a, clamp_dims b);

#endif
