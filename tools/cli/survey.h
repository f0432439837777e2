/* The range of some values, and how they would fare in fp16. */
#ifndef CLI_SURVEY_H
#define CLI_SURVEY_H

#include "console.h"

struct survey {
    double min, max; /* of the finite values; NaN if there are none */
    int64_t nans, infinities, overflows, flushes;
};

/* With NULL, or after a failure, it is that of no values. */
struct survey survey_of(const clamp_array *array);
struct survey survey_of_tensor(const clamp_tensor *tensor);

#endif
