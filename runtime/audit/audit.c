#include "audit/audit.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

void *audit_own(struct audit *audit, void *block)
{
    if (block && RESERVE(audit->ctx, audit->blocks, audit->block_capacity, audit->block_count + 1))
        return audit->blocks[audit->block_count++] = block;
    free(block);
    return NULL;
}

static void destroy_audit(void *self)
{
    struct audit *audit = self;
    for (size_t i = 0; i < audit->block_count; i++)
        free(audit->blocks[i]);
    free(audit->blocks);
    free(audit);
}

static bool check_call(clamp_context *ctx, clamp_loss_fn *loss_fn, const clamp_audit_opts *opts)
{
    const struct autograd *state = autograd_state(ctx);
    if (!loss_fn)
        return fail(ctx, CLAMP_ERROR_ARGUMENT, "clamp_audit_run: the callback is NULL");
    if (state && state->pass.trained)
        return fail(ctx, CLAMP_ERROR_ORDER,
                    "clamp_audit_run cannot be called from the loss callback");
    if (!(opts->scale == 0 || (opts->scale >= FLT_MIN && opts->scale <= FLT_MAX)) ||
        !(opts->tolerance > 0))
        return fail(ctx, CLAMP_ERROR_ARGUMENT,
                    "clamp_audit_run: the scale (%g) must be 0 or a positive fp32 number, and the "
                    "tolerance (%g) above 0",
                    opts->scale, opts->tolerance);
    return precision_check(ctx, "clamp_audit_run", opts->precision, opts->level);
}

static void list_gradients(struct audit *audit, const struct measurement *measurement,
                           size_t parameter_count)
{
    clamp_audit_gradient *copies = AUDIT_NEW(audit, clamp_audit_gradient, parameter_count + 1);
    const clamp_audit_gradient **list = AUDIT_NEW(audit, clamp_audit_gradient *, parameter_count);
    if (!copies || !list)
        return;
    for (size_t i = 0; i < parameter_count; i++) {
        copies[i] = measurement->gradients[i];
        if (copies[i].name)
            list[audit->public.gradient_count++] = &copies[i];
    }
    copies[parameter_count] = measurement->total;
    audit->public.gradients = list;
    audit->public.total = &copies[parameter_count];
}

static void examine(struct audit *audit, const struct batch *batch, const clamp_audit_opts *opts)
{
    struct reference reference = reference_new(batch, opts->tolerance);
    struct measurement measurement =
        measure(&reference, audit->public.precision, (struct pins){0}, opts->scale);
    if (clamp_ok(audit->ctx)) {
        audit->public.loss = measurement.unscaled.loss;
        audit->public.fp32_loss = reference.fp32.loss;
        audit->public.scale = measurement.scale;
        audit->public.max_scale = measurement.max_scale;
        list_gradients(audit, &measurement, batch->model->parameters.count);
        audit_list_sites(audit, &reference, &measurement);
        audit_list_findings(audit, &reference, &measurement);
        audit_make_plans(audit, &reference, opts->scale == 0 ? &measurement : NULL);
        audit_try_pytorch(audit, &reference);
    }
    measurement_free(&measurement);
    reference_free(&reference);
}

/* The audit is the one place that sees every site, and so a mistyped rule. */
static void warn_of_idle_rules(const struct audit *audit)
{
    const char *pattern;
    for (int i = 0; (pattern = clamp_policy_site_at(audit->ctx, i, NULL)); i++) {
        bool used = false;
        for (int64_t k = 0; k < audit->public.site_count && !used; k++)
            used = name_matches(pattern, audit->public.sites[k]->name);
        if (!used)
            log_message(audit->ctx, CLAMP_LOG_WARNING,
                        "the rule for \"%s\" matches no site of the audited batch", pattern);
    }
}

const clamp_audit *clamp_audit_run(clamp_model *model, clamp_loss_fn *loss_fn, void *user,
                                   const clamp_audit_opts *given)
{
    clamp_context *ctx = model_context(model);
    clamp_audit_opts opts = {CLAMP_AUDIT_DEFAULTS};
    if (!model || !options_read(ctx, "clamp_audit_run", &opts, given) ||
        !check_call(ctx, loss_fn, &opts))
        return NULL;
    struct audit *audit = object_new(ctx, sizeof *audit, destroy_audit);
    if (!audit)
        return NULL;

    /* An audit of fp32 still plans for 16 bits, at the default level. */
    bool is_mixed = opts.precision != CLAMP_F32 && opts.level != CLAMP_O0;
    const struct batch batch = {
        .model = model,
        .loss_fn = loss_fn,
        .user = user,
        .level = is_mixed ? opts.level : CLAMP_O1,
        .random = ctx->random,
        .overrides_parameters = true,
    };
    audit->ctx = ctx;
    audit->public.precision = is_mixed ? opts.precision : CLAMP_F32;
    audit->public.level = is_mixed ? opts.level : CLAMP_O0;
    examine(audit, &batch, &opts);
    if (clamp_ok(ctx))
        audit_write_advice(audit);
    if (clamp_ok(ctx)) {
        audit_write_json(audit);
        audit_write_text(audit);
        warn_of_idle_rules(audit);
    }
    if (!clamp_ok(ctx)) {
        object_unref(audit);
        return NULL;
    }
    handle_open(&audit->handle, ctx, audit);
    return &audit->public;
}

void clamp_audit_free(const clamp_audit **audit)
{
    if (audit && *audit) {
        handle_close(&audit_of(*audit)->handle);
        *audit = NULL;
    }
}
