#include "blas/backend.h"

#include "blas/tuning.h"

#include <clamp/tuning.h>

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define BACKEND_ADDRESS(name) &name##_backend,
const struct gemm_backend *const gemm_backends[] = {GEMM_BACKENDS(BACKEND_ADDRESS)};

/* Takes what no other back end does, so there is nothing to fall back on if it fails. */
enum { REFERENCE = 0 };

enum readiness { UNTESTED, READY, EMULATED, UNUSABLE };

struct backends {
    bool loaded;
    struct tuning tuning;
    enum readiness readiness[BACKEND_COUNT];
    void *state[BACKEND_COUNT];
};

static void close_backends(void *part)
{
    struct backends *backends = part;
    for (int id = 0; id < BACKEND_COUNT; id++)
        if (backends->state[id])
            gemm_backends[id]->close(backends->state[id]);
}

/* NULL if the context has failed. */
static struct backends *open_backends(clamp_context *ctx)
{
    struct backends *backends =
        clamp_ok(ctx) ? context_part(ctx, PART_BLAS, sizeof *backends, close_backends) : NULL;
    if (backends && !backends->loaded)
        *backends = (struct backends){true, tuning_load(ctx->device)};
    return backends;
}

static struct backends *opened(clamp_context *ctx)
{
    return ctx->parts[PART_BLAS].state;
}

const struct tuning *backends_tuning(clamp_context *ctx)
{
    const struct backends *backends = open_backends(ctx);
    return backends ? &backends->tuning : NULL;
}

void backends_retune(clamp_context *ctx, const struct tuning *tuning)
{
    struct backends *backends = open_backends(ctx);
    if (!backends)
        return;
    backends->tuning = *tuning;
    for (int id = 0; id < BACKEND_COUNT; id++)
        backends->readiness[id] = UNTESTED;
}

const int64_t *tuning_values(clamp_context *ctx, enum backend_id id)
{
    return opened(ctx)->tuning.of[id];
}

void **backend_state(clamp_context *ctx, enum backend_id id)
{
    return &opened(ctx)->state[id];
}

/* ---- Choosing ---- */

static const char *name_of(int id, enum readiness form)
{
    return form == EMULATED ? gemm_backends[id]->emulated_name : gemm_backends[id]->name;
}

static gemm_fn *run_of(int id, enum readiness form)
{
    return form == EMULATED ? gemm_backends[id]->run_emulated : gemm_backends[id]->run;
}

static bool is_asked(const char *name)
{
    const char *asked = getenv("CLAMP_MATMUL");
    return asked && name && strcasecmp(asked, name) == 0;
}

static bool check_asked(clamp_context *ctx, const char *asked)
{
    struct text known = {0};
    bool is_known = is_asked(name_of(REFERENCE, READY));
    for (int id = 0; id < BACKEND_COUNT; id++) {
        const char *names[] = {gemm_backends[id]->insist ? name_of(id, READY) : NULL,
                               name_of(id, EMULATED)};
        for (size_t i = 0; i < COUNT_OF(names); i++) {
            is_known |= is_asked(names[i]);
            if (names[i])
                text_add(&known, ", %s", names[i]);
        }
    }
    return is_known || fail(ctx, CLAMP_ERROR_ARGUMENT,
                            "CLAMP_MATMUL is \"%.40s\"; use one of clblast%s", asked, known.chars);
}

/* CLAMP_MATMUL leaves only the reference, and what it names. */
static enum readiness wanted_form(clamp_context *ctx, int id)
{
    const char *asked = getenv("CLAMP_MATMUL");
    if (id == REFERENCE)
        return READY;
    if (!asked || !*asked)
        return gemm_backends[id]->is_available(ctx) ? READY : UNUSABLE;
    if (!check_asked(ctx, asked))
        return UNUSABLE;
    if (is_asked(name_of(id, READY)))
        return gemm_backends[id]->insist(ctx) ? READY : UNUSABLE;
    return backend_is_emulated(id) ? EMULATED : UNUSABLE;
}

bool backend_is_emulated(enum backend_id id)
{
    return is_asked(name_of(id, EMULATED));
}

static bool verify_reference(clamp_context *ctx)
{
    const struct gemm_backend *backend = gemm_backends[REFERENCE];
    if (backend->verify(ctx, backend->run))
        return true;
    struct text tuning = {0};
    tuning_print(&opened(ctx)->tuning, &tuning);
    return fail(ctx, CLAMP_ERROR_KERNEL,
                "%s gives wrong products on %s with %s. Run `clamp tune` to find parameters that "
                "work",
                backend->name, ctx->device->info->name, tuning.chars);
}

void backend_give_up(clamp_context *ctx, enum backend_id id)
{
    if (clamp_ok(ctx))
        opened(ctx)->readiness[id] = UNUSABLE;
}

/* One test may start another, which has then spoken for both. */
bool backend_passes(clamp_context *ctx, enum backend_id id, backend_test *test, const void *subject)
{
    const char *name = name_of(id, backend_is_emulated(id) ? EMULATED : READY);
    bool insists = is_asked(name_of(id, READY));
    bool was_usable = opened(ctx)->readiness[id] != UNUSABLE;
    clamp_status outer = ctx->tolerated;
    ctx->tolerated = insists ? outer : CLAMP_ERROR_KERNEL;
    bool passed = test(ctx, subject);
    ctx->tolerated = outer;
    bool builds = clamp_error(ctx) != CLAMP_ERROR_KERNEL;
    if (!builds && !insists)
        clamp_clear_error(ctx);
    if (!clamp_ok(ctx) || (was_usable && opened(ctx)->readiness[id] == UNUSABLE))
        return false;
    if (passed)
        return true;
    if (insists)
        return fail(ctx, CLAMP_ERROR_KERNEL,
                    "the %s matmul fails its test on %s. Unset CLAMP_MATMUL to use %s", name,
                    ctx->device->info->name, name_of(REFERENCE, READY));
    log_message(ctx, CLAMP_LOG_WARNING, "the %s matmul %s on this device; using %s", name,
                builds ? "fails its test" : "does not build", name_of(REFERENCE, READY));
    backend_give_up(ctx, id);
    return false;
}

struct candidate {
    int id;
    enum readiness form;
};

static bool verify_candidate(clamp_context *ctx, const void *subject)
{
    const struct candidate *candidate = subject;
    return gemm_backends[candidate->id]->verify(ctx, run_of(candidate->id, candidate->form));
}

static enum readiness prepare(clamp_context *ctx, int id)
{
    enum readiness form = wanted_form(ctx, id);
    bool usable = form != UNUSABLE &&
                  (id == REFERENCE
                       ? verify_reference(ctx)
                       : backend_passes(ctx, id, verify_candidate, &(struct candidate){id, form}));
    return !clamp_ok(ctx) ? UNTESTED : usable ? form : UNUSABLE;
}

bool backend_prepare(clamp_context *ctx, enum backend_id id)
{
    struct backends *backends = open_backends(ctx);
    if (!backends)
        return false;
    if (backends->readiness[id] == UNTESTED)
        backends->readiness[id] = prepare(ctx, id);
    return backends->readiness[id] == READY || backends->readiness[id] == EMULATED;
}

/* The back end's id; -1 on failure. */
static int choose(clamp_context *ctx, const struct gemm *gemm)
{
    struct backends *backends = open_backends(ctx);
    for (int id = BACKEND_COUNT - 1; id >= 0 && backends && clamp_ok(ctx); id--)
        if (backends->readiness[id] != UNUSABLE && gemm_backends[id]->supports(gemm) &&
            backend_prepare(ctx, id))
            return id;
    return -1;
}

gemm_fn *backend_choose(const struct gemm *gemm)
{
    clamp_context *ctx = gemm->out->ctx;
    int id = choose(ctx, gemm);
    return id < 0 ? NULL : run_of(id, opened(ctx)->readiness[id]);
}

const char *clamp_matmul_path(clamp_context *ctx, clamp_dtype dtype)
{
    enum { SIDE = 1024 };
    if (!dtype_is_float(dtype))
        fail(ctx, CLAMP_ERROR_ARGUMENT, "clamp_matmul_path: the type must be a float type");
    clamp_tensor typical = {
        .ctx = ctx, .dtype = dtype, .shape = SHAPE(SIDE, SIDE), .strides = {SIDE, 1}};
    int id = choose(ctx, &(struct gemm){&typical, &typical, &typical, .alpha = 1});
    return id < 0 ? NULL : name_of(id, opened(ctx)->readiness[id]);
}
