/* Evaluation has no callback to run again. So there each fp16 op is checked as it runs, and one
 * that overflows runs again in fp32. That sets no rule, and so changes nothing in training. */
#ifndef AUTOGRAD_EVALUATION_H
#define AUTOGRAD_EVALUATION_H

#include "autograd/state.h"

bool evaluation_checks(const struct autograd *state, const struct op_request *request,
                       clamp_dtype dtype);

/* `compute` casts the inputs to call->dtype and runs forward. */
void evaluation_compute(const struct op_request *request, struct op_call *call,
                        void (*compute)(const struct op_request *request, struct op_call *call));

#endif
