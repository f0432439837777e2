/* Elementwise ops on integers and masks. */
#include "family.h"

#define A (a.value)
#define B (b.value)

/* clang-format off */
DEFINE_ELEMENTWISE(sum, clamp_sub(clamp_add(a, b), clamp_neg(c)), K(A + B + c.value))
DEFINE_ELEMENTWISE(product, clamp_mul(a, b), r_mul(a, b))
DEFINE_ELEMENTWISE(quotient, clamp_div(a, b), r_div(a, b))
DEFINE_ELEMENTWISE(spread, clamp_sub(clamp_maximum(a, b), clamp_minimum(a, b)), K(fabs(A - B)))
DEFINE_ELEMENTWISE(clipped, clamp_clip(clamp_abs(a), 3, 7), K(fmin(fmax(fabs(A), 3), 7)))
DEFINE_ELEMENTWISE(chosen, clamp_masked_fill(clamp_where(a, b, c), c, -100),
                   K(c.value != 0 ? -100 : A != 0 ? B : 0))
DEFINE_ELEMENTWISE(floor_divide, clamp_floor_divide_scalar(a, -3), K(floor(A / -3)))
DEFINE_ELEMENTWISE(remainder, clamp_remainder_scalar(a, 3), K(A - 3 * floor(A / 3)))
DEFINE_ELEMENTWISE(logical_and, clamp_logical_and(a, b), K(A != 0 && B != 0))
DEFINE_ELEMENTWISE(logical_or, clamp_logical_or(a, b), K(A != 0 || B != 0))
DEFINE_ELEMENTWISE(logical_not, clamp_logical_not(a), K(A == 0))

#define SIGNED(...) {INDICES, -9, 9, D(__VA_ARGS__)}
/* clang-format on */

#define INTEGER(name, op, ...)                                                                     \
    CASE(name, run_elementwise, elementwise_reference, DEFINED_ELEMENTWISE(op), {__VA_ARGS__})

static void small(struct visitor visitor)
{
    INTEGER("add and sub", sum, SIGNED(3, 19), MASK_OF(19), SIGNED(3, 1));
    INTEGER("mul of integers", product, SIGNED(2, 19), SIGNED(19));
    INTEGER("mul by a mask", product, VAR(2, 19), MASK_OF(19));
    INTEGER("div by integers", quotient, VAR(2, 19), {INDICES, 1, 9, D(2, 1)});
    INTEGER("minimum and maximum", spread, SIGNED(19), SIGNED(19));
    INTEGER("abs and clip", clipped, SIGNED(19));
    INTEGER("where and masked_fill", chosen, MASK_OF(2, 19), SIGNED(19), MASK_OF(2, 1));
    INTEGER("floor_divide", floor_divide, SIGNED(19));
    INTEGER("remainder", remainder, SIGNED(19));
    INTEGER("logical_and", logical_and, MASK_OF(2, 19), FIXED_IN(-1, 1, 19));
    INTEGER("logical_or", logical_or, MASK_OF(2, 19), INDICES_BELOW(3, 19));
    INTEGER("logical_not", logical_not, INDICES_BELOW(3, 19));
}

static void large(struct visitor visitor)
{
    INTEGER("mul of integers", product, SIGNED(2, 4099), MASK_OF(4099));
    INTEGER("mul of integers", product, SIGNED(0, 3), MASK_OF(3));
}

static void selftest(struct visitor visitor)
{
    INTEGER("floor_divide", floor_divide, SIGNED(2, RAGGED));
}

const struct case_family integer_cases = {"integer", "elementwise", small, large, selftest};
