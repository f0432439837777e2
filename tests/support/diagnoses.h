/* Keeping what the diagnosis callbacks are told, and undoing what healing does to the context. */
#ifndef SUPPORT_DIAGNOSES_H
#define SUPPORT_DIAGNOSES_H

#include "support/test.h"

#include <jansson.h>

/* What has been heard. Start from {0}. */
struct heard {
    int count, in_forward; /* both leave out routine lowerings of the scale */
    int routine;

    /* Of the first that was counted. */
    clamp_cause cause;
    clamp_action action;
    bool backward;
    int64_t first_bad;
    char site[128], origin[128], culprit[128], message[2048];
};

/* A clamp_diagnosis_fn for a struct heard. It checks that the JSON agrees with the struct. */
void hear(void *user, const clamp_diagnosis *diagnosis);

/* The first diagnosis has this cause and site, and its message has each of the parts. */
#define CHECK_HEARD(heard, cause, site, ...)                                                       \
    test_heard(heard, cause, site, (const char *const[]){__VA_ARGS__, NULL}, __FILE__, __LINE__)
bool test_heard(const struct heard *heard, clamp_cause cause, const char *site,
                const char *const *parts, const char *file, int line);

/* A context's pins with a space after each, which it then forgets. */
void take_pins_of(clamp_context *context, char *pins, size_t size);

/* The shared context's. Valid until the next call. */
const char *take_pins(void);

/* Whether no parameter holds a NaN or an infinity. */
bool has_finite_weights(const clamp_model *model);
bool is_finite(const clamp_tensor *tensor);

#endif
