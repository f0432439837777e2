/* The back ends that multiply, and the choice between them. */
#ifndef BLAS_BACKEND_H
#define BLAS_BACKEND_H

#include "blas/gemm.h"

/* A row for each NAME_backend. A product goes to the last one that is
 * available, supports it and has passed its test. The first must support every product. */
#define GEMM_BACKENDS(ROW) ROW(clblast) ROW(thin) ROW(x86) ROW(mma)

#define BACKEND_ID(name) BACKEND_##name,
enum backend_id { GEMM_BACKENDS(BACKEND_ID) BACKEND_COUNT };

/* A number in a tuning's text, written NAME=NUMBER. Names are unique among all back ends. */
struct tuning_field {
    const char *name;
    int64_t least, most;
};

enum { MAX_TUNING_FIELDS = 24 };

/* `values` has a number for each field. */
struct backend_tuning {
    const struct tuning_field *fields;
    int count;
    bool per_card; /* stored for one card and library version, and not for the card's model */

    /* Sets the values that are worth trying, from index 0, the built-in ones. False past the end.
     * If this is NULL, the built-in values are zeros. */
    bool (*candidate)(const struct device *device, int index, int64_t *values);

    /* NULL if the device can take these values, else the reason. */
    const char *(*broken_rule)(const int64_t *values, const struct device *device);
};

/* A back end gets products with no size of zero. The bias has out's shape, and strided operands
 * have out's batch axes. What it allocates is released for it. */
struct gemm_backend {
    const char *name;
    bool (*is_available)(clamp_context *ctx);  /* not asked of the first */
    bool (*supports)(const struct gemm *gemm); /* by types, shapes and strides alone */
    gemm_fn *run;

    /* Whether `run`, or its emulation, is right on this device: see blas/verify.h. Asked before its
     * first product, and after each change of tuning. */
    bool (*verify)(clamp_context *ctx, gemm_fn *run);

    /* The rest is optional. */
    const struct backend_tuning *tuning;
    void (*close)(void *state); /* frees what it has put in backend_state */

    /* Lets CLAMP_MATMUL ask for it by name, which overrules is_available. Fails if it cannot run.
     */
    bool (*insist)(clamp_context *ctx);

    /* The same kernel with its instruction in plain OpenCL C, so that it can be tested anywhere.
     * CLAMP_MATMUL asks for it by name. */
    const char *emulated_name;
    gemm_fn *run_emulated;
};

#define DECLARE_BACKEND(name) extern const struct gemm_backend name##_backend;
GEMM_BACKENDS(DECLARE_BACKEND)
extern const struct gemm_backend *const gemm_backends[BACKEND_COUNT];

/* NULL on failure. It may compile and test kernels. */
gemm_fn *backend_choose(const struct gemm *gemm);

/* Makes one back end ready, as choosing it would. False if it cannot be used. */
bool backend_prepare(clamp_context *ctx, enum backend_id id);

/* Whether CLAMP_MATMUL asks for its emulation. */
bool backend_is_emulated(enum backend_id id);

/* Runs a first-use test of one of a back end's kernels. If that is wrong or does not build, the
 * back end is given up, with a warning; or with an error, if CLAMP_MATMUL insists on it. */
typedef bool backend_test(clamp_context *ctx, const void *subject);
bool backend_passes(clamp_context *ctx, enum backend_id id, backend_test *test,
                    const void *subject);

/* Until the tuning changes. */
void backend_give_up(clamp_context *ctx, enum backend_id id);

/* ---- What a context keeps ---- */

struct tuning {
    int64_t of[BACKEND_COUNT][MAX_TUNING_FIELDS];
};

/* The stored or built-in tuning, until it is changed. NULL if the context has failed. */
const struct tuning *backends_tuning(clamp_context *ctx);

/* Changes the tuning. Each back end is then chosen and tested anew. */
void backends_retune(clamp_context *ctx, const struct tuning *tuning);

/* For a back end that has been chosen, and so even after an error. */
const int64_t *tuning_values(clamp_context *ctx, enum backend_id id);
void **backend_state(clamp_context *ctx, enum backend_id id);

#endif
