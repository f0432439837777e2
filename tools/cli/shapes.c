#include "shapes.h"

#include <stdio.h>

struct shape_text shape_text(clamp_dims shape)
{
    struct shape_text text = {"["};
    size_t at = 1, room = sizeof text.chars - sizeof ", 9223372036854775807]";
    for (int axis = 0; axis < shape.count && at < room; axis++)
        at += (size_t)snprintf(text.chars + at, sizeof text.chars - at,
                               shape.values[axis] < 0 ? "%s?" : "%s%lld", axis ? ", " : "",
                               (long long)shape.values[axis]);
    text.chars[at] = ']';
    return text;
}

json_t *shape_json(clamp_dims shape)
{
    json_t *sizes = shape.count < 0 ? json_null() : json_array();
    for (int axis = 0; axis < shape.count; axis++)
        json_array_append_new(sizes, shape.values[axis] < 0 ? json_null()
                                                            : json_integer(shape.values[axis]));
    return sizes;
}

int64_t shape_product(clamp_dims shape)
{
    int64_t product = 1;
    for (int axis = 0; axis < shape.count; axis++)
        product *= shape.values[axis];
    return product;
}

bool same_when_squeezed(clamp_dims a, clamp_dims b)
{
    for (int i = 0, k = 0;; i++, k++) {
        while (i < a.count && a.values[i] == 1)
            i++;
        while (k < b.count && b.values[k] == 1)
            k++;
        if (i == a.count || k == b.count)
            return i == a.count && k == b.count;
        if (a.values[i] != b.values[k])
            return false;
    }
}
