/* The audit for a terminal: tables first and the verdict last, where the eye is. Names end their
 * rows, so that no length or script upsets the columns. */
#include "audit/audit.h"
#include "core/writer.h"

#include <math.h>

enum { MAX_PINS_NAMED = 8 };

const char *scale_text(double scale, char *buffer)
{
    bool is_power = scale > 0 && isfinite(scale) && scale == ldexp(1, ilogb(scale));
    if (is_power && (scale > 0x1p24 || scale < 1))
        snprintf(buffer, SCALE_TEXT_SIZE, "2^%d", ilogb(scale));
    else
        snprintf(buffer, SCALE_TEXT_SIZE, "%.8g", scale);
    return buffer;
}

static void put_plan(struct writer *out, const clamp_audit_plan *plan, clamp_level level)
{
    put(out, "%s", clamp_dtype_name(plan->precision));
    if (!plan->works) {
        put(out, " does not work, even with pins.");
        return;
    }
    if (plan->precision != CLAMP_F16 || level == CLAMP_O3)
        put(out, " with no loss scale and ");
    else
        put(out, " with a loss scale of %s and ", SCALE_TEXT(plan->scale));
    if (plan->pin_count == 0)
        put(out, clamp_policy_site_at(out->ctx, 0, NULL) ? "no further pins" : "no pins");
    for (int64_t i = 0; i < min64(plan->pin_count, MAX_PINS_NAMED); i++)
        put(out, "%s%s", i == 0 ? "" : ", ", plan->pins[i]);
    if (plan->pin_count > MAX_PINS_NAMED)
        put(out, " and %lld more", (long long)plan->pin_count - MAX_PINS_NAMED);
    put(out, "%s (gradient error %.2g%%).", plan->pin_count > 0 ? " pinned to fp32" : "",
        100 * plan->relative_error);
}

void audit_write_advice(struct audit *audit)
{
    const clamp_audit_plan *best = audit->public.recommended;
    struct writer out;
    writer_open(&out, audit->ctx);
    if (!best) {
        put(&out, "No precision helps: the batch fails in fp32 too. Mend that first.");
    } else if (best->precision == CLAMP_F32 && clamp_policy_site_at(audit->ctx, 0, NULL)) {
        put(&out, "Use fp32, or remove pins: with those that are set or needed, nothing of this "
                  "batch is left in 16 bits.");
    } else if (best->precision == CLAMP_F32) {
        put(&out, "Use fp32: no pins were found that keep any of this batch in 16 bits.");
    } else {
        const clamp_audit_plan *other =
            audit->public.plans[best->precision == CLAMP_F16 ? CLAMP_BF16 : CLAMP_F16];
        put(&out, "Use ");
        put_plan(&out, best, audit->public.level);
        put(&out, other->works ? " Or use " : " ");
        put_plan(&out, other, audit->public.level);
    }
    audit->public.advice = audit_own(audit, writer_finish(&out));
}

static void put_last(struct writer *out, const char *before, const char *text)
{
    put(out, "%s", before);
    put_visibly(out, text, NULL);
    put(out, "\n");
}

static void put_values(struct writer *out, const clamp_audit_values *values)
{
    if (!values) {
        put(out, " %9s %9s %8s %8s ", "-", "-", "-", "-");
        return;
    }
    put(out, " %9.3g %9.3g %7.2f%% %8lld ", values->largest, values->headroom,
        100 * values->flushed, (long long)values->nans + values->infinities);
}

static void put_sites(struct writer *out, const clamp_audit *audit)
{
    put(out, "      -------------- result ---------------  ------------- gradient --------------\n"
             "type    largest  headroom  flushed  NaN/inf    largest  headroom  flushed  NaN/inf  "
             "site\n");
    for (int64_t i = 0; i < audit->site_count; i++) {
        const clamp_audit_site *site = audit->sites[i];
        put(out, "%s ", clamp_dtype_name(site->result->dtype));
        put_values(out, site->result);
        put_values(out, site->gradient);
        put_last(out, " ", site->name);
    }
}

/* printf would show the sign of a NaN, which means nothing. */
static double shown(double value)
{
    return isnan(value) ? NAN : value;
}

static void put_gradient(struct writer *out, const clamp_audit_gradient *gradient, const char *name)
{
    put(out, "%9.3g %9.3g %10.3g ", shown(gradient->norm), shown(gradient->largest),
        shown(gradient->fp32_norm));
    if (gradient->is_noise && !gradient->disagrees)
        put(out, "%9s %9s", "-", "noise");
    else
        put(out, "%9.6f %8.3g%%", shown(gradient->cosine), shown(100 * gradient->relative_error));
    put_last(out, gradient->disagrees ? " ! " : "   ", name);
}

static void put_verdict(struct writer *out, const clamp_audit *audit)
{
    put(out, "Loss %.6g in %s at O%d, %.6g in fp32. ", shown(audit->loss),
        clamp_dtype_name(audit->precision), (int)audit->level, shown(audit->fp32_loss));
    if (audit->max_scale > 0)
        put(out, "The largest safe loss scale is %s.\n", SCALE_TEXT(audit->max_scale));
    else
        put(out, "No loss scale makes the step finite.\n");
    if (audit->finding_count == 0)
        put(out, "No findings.\n");
    for (int64_t i = 0; i < audit->finding_count; i++) {
        put(out, "* %s", clamp_finding_name(audit->findings[i]->kind));
        put_last(out, ": ", audit->findings[i]->message);
    }
    put_last(out, "", audit->advice);
    if (*audit->pytorch_fix)
        put(out, "\n" PYTORCH_FIX_HEADING "\n\n%s", audit->pytorch_fix);
}

void audit_write_text(struct audit *owner)
{
    const clamp_audit *audit = &owner->public;
    struct writer out;
    writer_open(&out, owner->ctx);
    put_sites(&out, audit);
    put(&out,
        "\n     norm   largest  fp32 norm    cosine     error   gradient, taken at a loss "
        "scale of %s\n",
        SCALE_TEXT(audit->scale));
    for (int64_t i = 0; i < audit->gradient_count; i++)
        put_gradient(&out, audit->gradients[i], audit->gradients[i]->name);
    put_gradient(&out, audit->total, "(all)");
    put(&out, "\n");
    put_verdict(&out, audit);
    owner->public.text = audit_own(owner, writer_finish(&out));
}
