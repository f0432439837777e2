#include "survey.h"

#include "element.h"

#include <stdlib.h>

/* Rounding to nearest even gives infinity from the first, and zero up to the second. */
#define FP16_OVERFLOWS_AT 65520.0
#define FP16_VANISHES_AT 0x1p-25

struct survey survey_of(const clamp_array *array)
{
    struct survey survey = {NAN, NAN};
    for (int64_t i = 0; array && i < array->count; i++) {
        double value = element(array, i), size = fabs(value);
        if (isfinite(value)) {
            survey.min = value >= survey.min ? survey.min : value;
            survey.max = value <= survey.max ? survey.max : value;
            survey.overflows += size >= FP16_OVERFLOWS_AT;
            survey.flushes += size > 0 && size <= FP16_VANISHES_AT;
        } else {
            survey.nans += isnan(value) != 0;
            survey.infinities += !isnan(value);
        }
    }
    return survey;
}

struct survey survey_of_tensor(const clamp_tensor *tensor)
{
    int64_t count = clamp_tensor_count(tensor);
    float *values = allocate(count, sizeof *values);
    bool is_read = values && clamp_tensor_read(tensor, CLAMP_F32, values, count);
    const clamp_array array = {.dtype = CLAMP_F32, .count = count, .data = values};
    struct survey survey = survey_of(is_read ? &array : NULL);
    free(values);
    return survey;
}
