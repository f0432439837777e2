/* Shorthand for the files of families. */
#ifndef CASES_FAMILY_H
#define CASES_FAMILY_H

#include "ops.h"

#include <math.h>
#include <string.h>

/* One row of a case_list, with the fields of a struct op_case. */
#define CASE(...) visitor.visit(visitor.user, OP_CASE(__VA_ARGS__))

#define D CLAMP_DIMS
#define K r_constant

/* From the stream `random`, which the caller declares. */
#define BELOW(limit) ((int64_t)random_between(&random, 0, limit))

/* The self-test's rows are longer than the 1024 elements that a GPU's work-group takes at once, and
 * start at every alignment. */
enum { RAGGED = 1031 };

#endif
