/* Casts and comparisons. */
#include "family.h"

clamp_tensor *run_cast(clamp_tensor **in, const void *args)
{
    return clamp_cast(in[0], *(const clamp_dtype *)args);
}

/* The rounding is left to the comparison. */
struct array cast_reference(const struct array *in, const void *args)
{
    (void)args;
    return in[0];
}

static clamp_tensor *run_compare(clamp_tensor **in, const void *args)
{
    return clamp_compare(in[0], *(const clamp_relation *)args, in[1]);
}

static real compare_element(const real *in, const void *args)
{
    double a = in[0].value, b = in[1].value;
    const bool holds[] = {a == b, a != b, (a < b), a <= b, (a > b), a >= b};
    return K(holds[*(const clamp_relation *)args]);
}

static struct array compare_reference(const struct array *in, const void *args)
{
    return array_map(in, compare_element, args);
}

#define CAST(input) CASE("cast", run_cast, cast_reference, &(clamp_dtype){CLAMP_F32}, {input})
#define COMPARE(relation, ...)                                                                     \
    CASE("compare", run_compare, compare_reference, &(clamp_relation){relation}, {__VA_ARGS__})

static void small(struct visitor visitor)
{
    CAST(VAR(3, 19));
    CAST(VAR(3, 0));
    COMPARE(CLAMP_LT, FIXED_IN(-2, 2, 3, 1), FIXED_IN(-2, 2, 19));
    COMPARE(CLAMP_NE, MASK_OF(2, 19), MASK_OF(19));
    COMPARE(CLAMP_GE, FIXED_IN(0, 3, 2, 5), INDICES_BELOW(3, 5));
    COMPARE(CLAMP_EQ, MASK_OF(0, 5), INDICES_BELOW(3, 5));
}

static void large(struct visitor visitor)
{
    for (clamp_relation relation = CLAMP_EQ; relation <= CLAMP_GE; relation++) {
        COMPARE(relation, INDICES_BELOW(3, 5, 7), INDICES_BELOW(3, 7));
        COMPARE(relation, MASK_OF(4099), INDICES_BELOW(3, 1));
        COMPARE(relation, MASK_OF(2, 4099), MASK_OF(4099));
    }
}

const struct case_family convert_cases = {"convert", NULL, small, large};
