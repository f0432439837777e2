/* The cases of every op, written once for the tests, `clamp selftest` and `clamp bench ops`. */
#ifndef CASES_CASE_H
#define CASES_CASE_H

#include "array.h"

enum { MAX_CASE_INPUTS = 6 };

enum input_kind {
    NO_INPUT,
    VARIABLE, /* of the float type under test; its gradient is checked */
    FIXED,    /* likewise, with no gradient */
    INDICES,  /* i32 */
    MASK,     /* u8 */
};

struct case_input {
    enum input_kind kind;
    double low, high; /* values are uniform in [low, high) */
    clamp_dims shape;
    clamp_tensor *(*make)(clamp_context *ctx, clamp_dims shape); /* if set, gives them instead */
};

/* clang-format off */
#define VAR(...)                  {VARIABLE, -2, 2, CLAMP_DIMS(__VA_ARGS__)}
#define VAR_IN(low, high, ...)    {VARIABLE, low, high, CLAMP_DIMS(__VA_ARGS__)}
#define FIXED_IN(low, high, ...)  {FIXED, low, high, CLAMP_DIMS(__VA_ARGS__)}
#define INDICES_BELOW(limit, ...) {INDICES, 0, limit, CLAMP_DIMS(__VA_ARGS__)}
#define MASK_OF(...)              {MASK, 0, 2, CLAMP_DIMS(__VA_ARGS__)}
/* clang-format on */

/* Inputs that a case leaves out are NULL, or for a reference arrays that have no data. */
typedef clamp_tensor *op_runner(clamp_tensor **in, const void *args);
typedef struct array op_reference(const struct array *in, const void *args);

struct op_case {
    const char *name; /* starts with the op's, as clamp_op_name gives it */
    op_runner *run;
    op_reference *reference;
    const void *args;
    struct case_input inputs[MAX_CASE_INPUTS];

    /* For ops that store 16-bit values on the way: how many such roundings, each relative to the
     * largest value, may reach a result. Otherwise one rounding of the result is all it gets. */
    int inner_roundings;

    /* Inputs and upstream gradients are rounded down to integers, so that every sum is exact and
     * results must be right to the bit. Such cases are large, and run only on plain inputs. */
    bool exact;

    unsigned dtypes; /* ONLY(dtype), or 0 for each float type */

    const char *file;
    int line;
};

#define ONLY(dtype) (1u << (dtype))
#define OP_CASE(...) (&(const struct op_case){__VA_ARGS__, .file = __FILE__, .line = __LINE__})

/* A list of cases is a function that shows each to a visitor. A case lasts only for that call. */
struct visitor {
    void (*visit)(void *user, const struct op_case *op_case);
    void *user;
};

typedef void case_list(struct visitor visitor);

/* The tests check the first three lists. The last two may be NULL. */
struct case_family {
    const char *name;         /* of its files in tools/cases/ops and tests/ops */
    const char *selftest_row; /* which several families may share */
    case_list *small;         /* quick enough for Oclgrind, yet reaching every kernel */
    case_list *large;
    case_list *selftest; /* ragged, and of several work-groups and tiles on a GPU */
    case_list *bench;    /* of the size that real models have; only timed */
};

/* Ends with NULL. */
extern const struct case_family *const case_families[];

/* ---- check.c: the harness ---- */

enum check_mode {
    CHECK_EVERY_LAYOUT, /* each type on plain, offset and strided leaves, and on activations */
    CHECK_ONE_LAYOUT,   /* each type on another of those leaves */
    CHECK_SELFTEST,     /* plain inputs, with the self-test's tolerance */
};

/* Compares every element of the result and of each gradient with the reference, and stops at the
 * first that is wrong. Rewinds the tape and frees all scratch memory. */
bool check_case(clamp_context *ctx, const struct op_case *op_case, enum check_mode mode,
                struct tally *tally);

/* For timing: fills `in` with random inputs that the device makes, in the current scope. */
void make_case_inputs(clamp_context *ctx, const struct op_case *op_case, clamp_dtype dtype,
                      clamp_tensor *in[MAX_CASE_INPUTS + 1]);

#endif
