/* Light probes: a few values of each site's result, and the size of each fp16 gradient. They cost
 * so little that a real training pass can carry them. */
#ifndef PROBE_SAMPLES_H
#define PROBE_SAMPLES_H

#include "autograd/tape.h"
#include "probe/difference.h"

/* Relative errors against fp32. */
#define WRONG_RESULT 0.25
#define WRONG_GRADIENT 0.25

/* Below this root mean square, an fp16 gradient has only a few bits. */
#define FAINT_GRADIENT 0x1p-22

struct sample {
    int site;
    int size;            /* of the sample */
    int64_t count, slot; /* elements in the tensor, and the place in the readback */
};

struct sample_list {
    struct sample *items;
    size_t count, capacity;
};

/* Start from {{ctx}}. */
struct samples {
    struct readback readback;
    struct sample_list results;    /* in the order they ran */
    struct sample_list weights;    /* that backward multiplied by */
    struct sample_list parameters; /* each one's gradient, if the caller adds them */
    struct gradient_size {
        int site;
        int64_t count;
        struct pending_difference sums;
    } * gradients;
    size_t gradient_count, gradient_capacity;
};

void samples_free(struct samples *samples);

/* What an observer calls. Neither waits. */
void samples_add_result(struct samples *samples, const struct op_call *call);
void samples_add_gradient(struct samples *samples, const struct node *node);

/* `grad` may be NULL. */
void samples_add_parameter(struct samples *samples, clamp_tensor *grad);

/* ---- After readback_read on samples->readback ---- */

struct site_error {
    int site; /* 0 if there is none */
    double error;
    double error_before; /* the largest of any earlier site */
};

/* The first result whose relative error is above `limit`, or above `own.error` at the site
 * `own.site`. Errors grow with depth in any network, past 30% in ResNet-18 at bf16, so the first
 * must also be a jump from all earlier ones, unless the loss too is far off. Once the two passes
 * run different sites, nothing more is compared. */
struct site_error first_wrong_result(const struct samples *mixed, const struct samples *fp32,
                                     double limit, struct site_error own);

/* The largest relative error of a parameter's gradient. Each pass has its own
 * loss scale. Those that are zero in fp32 but for rounding do not count. */
double worst_gradient_error(const struct samples *mixed, double scale, const struct samples *fp32,
                            double fp32_scale);

/* The largest magnitude in any fp16 gradient. */
double largest_gradient(const struct samples *samples);

/* Whether an fp16 gradient is below FAINT_GRADIENT. One of zeros is innocent if a weight is all
 * zero, as a LoRA adapter's is at first. So is one step of an unrolled loop that has sound ones
 * too: gradients vanish through time in fp32 as well. */
bool has_faint_gradient(const struct samples *samples);

#endif
