/* Exact arithmetic on i32 and u8, and logic. */
#include "elementwise/integer_kinds.h"
#include "lib/common.h"
#include "lib/indices.h"
#include "lib/layout.h"

/* A float counts as its truth. */
INLINE int operand_at(tensor t, int i, int otherwise)
{
    return !present(t) ? otherwise : is_float(t.dtype) ? load1(t, i) != 0.0f : index_at(t, i);
}

/* INT_MIN / -1 would trap. */
INLINE int floor_divide(int a, int b)
{
    if (b == -1)
        return as_int(0u - as_uint(a));
    const int quotient = a / b;
    return quotient * b != a && (a < 0) != (b < 0) ? quotient - 1 : quotient;
}

/* Overflow wraps. */
INLINE int apply(int kind, int a, int b, int c)
{
    switch (kind) {
    case INTEGER_ADD:
        return as_int(as_uint(a) + as_uint(b));
    case INTEGER_SUB:
        return as_int(as_uint(a) - as_uint(b));
    case INTEGER_MUL:
        return as_int(as_uint(a) * as_uint(b));
    case INTEGER_FLOOR_DIVIDE:
        return floor_divide(a, b);
    case INTEGER_REMAINDER:
        return as_int(as_uint(a) - as_uint(floor_divide(a, b)) * as_uint(b));
    case INTEGER_MIN:
        return min(a, b);
    case INTEGER_MAX:
        return max(a, b);
    case INTEGER_ABS:
        return as_int(abs(a));
    case INTEGER_CLIP:
        return min(max(a, b), c);
    case INTEGER_WHERE:
        return c ? a : b;
    case LOGICAL_AND:
        return a && b;
    case LOGICAL_OR:
        return a || b;
    default:
        return !a;
    }
}

/* An operand that is absent has the value of its constant. */
kernel void integer_elementwise(struct layout layout, TENSOR(out), TENSOR(a), TENSOR(b), TENSOR(c),
                                int4 constants, int kind)
{
    OPEN(out);
    OPEN(a);
    OPEN(b);
    OPEN(c);
    const row_span at = locate_span(&layout, global_id());
    for (int i = at.begin; i < at.end; i++) {
        const int result = apply(kind, operand_at(a, at.row[1] + i * layout.step[1], constants.x),
                                 operand_at(b, at.row[2] + i * layout.step[2], constants.y),
                                 operand_at(c, at.row[3] + i * layout.step[3], constants.z));
        const int to = at.row[0] + i * layout.step[0];
        if (out.dtype == U8)
            out.data[to] = result;
        else
            ELEMENTS(out, int)[to] = result;
    }
}
