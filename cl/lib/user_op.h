/* What comes before the source of a user's op. With CLAMP_TENSOR and the types' names, these macros
 * are public (docs/user-ops.md), and must keep their meaning. */
#include "lib/element.h"

/* The build options' names and the guards' are the user's to use. */
#undef CL_LIB_DTYPES_H
#undef CL_LIB_ELEMENT_H
#undef DEVICE_WIDTH
#undef FOR_CPU
#undef LOCAL_SIZE
#undef SPAN

#define CLAMP_PASS(t) t##_buffer, t##_view, clamp_flags_##t
#define CLAMP_DTYPE(t) (t##_view.y)
#define CLAMP_PRESENT(t) (t##_view.y != CLAMP_ABSENT)
#define CLAMP_ELEMENTS(t, type)                                                                    \
    ((global type *)clamp_element_at(t##_buffer, t##_view.y, t##_view.x))
#define CLAMP_LOAD(t, i) clamp_load(t##_buffer, t##_view.y, t##_view.x + (i))
#define CLAMP_STORE(t, i, value)                                                                   \
    clamp_store(t##_buffer, t##_view.y, t##_view.x + (i), value, CLAMP_FLAG_OF_(t), t##_view.z)
