#include "core/json.h"
#include "audit/audit.h"

/* From the first exponent that occurs to the last. */
static json_t *histogram_json(const int64_t *exponents)
{
    int begin = 0, end = CLAMP_EXPONENTS;
    while (begin < end && exponents[end - 1] == 0)
        end--;
    while (begin < end && exponents[begin] == 0)
        begin++;
    json_t *counts = json_array();
    for (int e = begin; e < end; e++)
        json_array_append_new(counts, json_integer(exponents[e]));
    return json_pack("{si so}", "first", begin < end ? begin - 127 : 0, "counts", counts);
}

/* clang-format off */
static json_t *values_json(const clamp_audit_values *values)
{
    return !values ? json_null() : json_pack("{ss sI sI sI sI so so so so}",
        "dtype", clamp_dtype_name(values->dtype),
        "count", (json_int_t)values->count,
        "nans", (json_int_t)values->nans,
        "infinities", (json_int_t)values->infinities,
        "fp32_non_finite", (json_int_t)values->fp32_non_finite,
        "largest", json_of_figure(values->largest),
        "headroom", json_of_figure(values->headroom),
        "flushed", json_of_figure(values->flushed),
        "exponents", histogram_json(values->exponents));
}

static json_t *site_json(const clamp_audit_site *site)
{
    return json_pack("{so ss so so so}",
        "name", json_of_text(site->name),
        "op", site->op,
        "source", json_of_text(site->source),
        "result", values_json(site->result),
        "gradient", values_json(site->gradient));
}

static json_t *gradient_json(const clamp_audit_gradient *gradient)
{
    return json_pack("{so so so so so so sb sb}",
        "name", json_of_text(gradient->name),
        "norm", json_of_figure(gradient->norm),
        "largest", json_of_figure(gradient->largest),
        "fp32_norm", json_of_figure(gradient->fp32_norm),
        "cosine", json_of_figure(gradient->cosine),
        "relative_error", json_of_figure(gradient->relative_error),
        "is_noise", gradient->is_noise,
        "disagrees", gradient->disagrees);
}

static json_t *finding_json(const clamp_audit_finding *finding)
{
    return json_pack("{ss ss so so}",
        "kind", clamp_finding_name(finding->kind),
        "cause", clamp_cause_name(finding->cause),
        "where", json_of_text(finding->where),
        "message", json_of_text(finding->message));
}

static json_t *plan_json(const clamp_audit_plan *plan)
{
    if (!plan)
        return json_null();
    json_t *pins = json_array();
    for (int64_t i = 0; i < plan->pin_count; i++)
        json_array_append_new(pins, json_of_text(plan->pins[i]));
    return json_pack("{ss sb so so so}",
        "precision", clamp_dtype_name(plan->precision),
        "works", plan->works,
        "scale", json_of_figure(plan->scale),
        "relative_error", json_of_figure(plan->relative_error),
        "pins", pins);
}

void audit_write_json(struct audit *owner)
{
    const clamp_audit *audit = &owner->public;
    json_t *findings = json_array(), *sites = json_array(), *gradients = json_array();
    json_t *plans = json_object();
    for (int64_t i = 0; i < audit->finding_count; i++)
        json_array_append_new(findings, finding_json(audit->findings[i]));
    for (int64_t i = 0; i < audit->site_count; i++)
        json_array_append_new(sites, site_json(audit->sites[i]));
    for (int64_t i = 0; i < audit->gradient_count; i++)
        json_array_append_new(gradients, gradient_json(audit->gradients[i]));
    for (int i = 0; i < PLAN_COUNT; i++)
        json_object_set_new(plans, clamp_dtype_name(audit->plans[i]->precision),
                            plan_json(audit->plans[i]));

    json_t *whole = json_pack("{ss si so so so so so so so so so so so so}",
        "precision", clamp_dtype_name(audit->precision),
        "level", (int)audit->level,
        "loss", json_of_figure(audit->loss),
        "fp32_loss", json_of_figure(audit->fp32_loss),
        "scale", json_of_figure(audit->scale),
        "max_scale", json_of_figure(audit->max_scale),
        "findings", findings,
        "recommended", plan_json(audit->recommended),
        "advice", json_of_text(audit->advice),
        "pytorch_fix", json_of_text(audit->pytorch_fix),
        "plans", plans,
        "total", gradient_json(audit->total),
        "gradients", gradients,
        "sites", sites);
    owner->public.json = audit_own(owner, json_to_line(owner->ctx, whole));
}
/* clang-format on */
