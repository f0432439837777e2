/* The page from top to bottom: what went wrong first, then the evidence. */
#include "report/report.h"

#include <math.h>
#include <string.h>

static void put_head(struct writer *out, const clamp_report *report)
{
    put(out, "<!doctype html>\n<html lang=en><meta charset=utf-8>\n"
             "<meta name=viewport content='width=device-width,initial-scale=1'>\n"
             "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src "
             "'unsafe-inline'\">\n<title>");
    put_html(out, report->title);
    put(out, "</title>\n<style>\n%s</style>\n<h1>", page_style);
    put_html(out, report->title);
    put(out, "</h1>\n<p class=facts>");
    for (size_t i = 0; i < report->fact_count; i++) {
        put(out, "<span>");
        put_html(out, report->facts[i].name);
        put(out, " <b>");
        put_html(out, report->facts[i].value);
        put(out, "</b></span>");
    }
    put(out, "</p>\n");
}

static void put_tile(struct writer *out, const char *name, const char *class, const char *value)
{
    put(out, "<div><small>%s</small><b class='%s'>%s</b></div>", name, class, value);
}

static void put_run_tiles(struct writer *out, const clamp_report *report)
{
    const struct stretch *whole = &report->whole;
    int64_t pins = 0;
    for (size_t i = 0; i < report->event_count; i++)
        pins += report->events[i].pin_count;
    put(out, "<div class=tiles>");
    put_tile(out, "Steps applied", "", COUNT_TEXT(whole->records - whole->skipped));
    put_tile(out, "Skipped", whole->skipped > 0 ? "bad" : "", COUNT_TEXT(whole->skipped));
    put_tile(out, "Sites pinned", pins > 0 ? "pin" : "", COUNT_TEXT(pins));
    put_tile(out, "Last loss", isfinite(report->last_loss) ? "" : "bad",
             NUMBER_TEXT(report->last_loss, 4));
    put_tile(out, "Last loss scale", "", SCALE_TEXT(report->last_scale));
    put(out, "</div>\n");
}

/* After a divergence, that one batch shows nothing is no good news. */
static void put_audit_tiles(struct writer *out, const clamp_audit *audit, bool diverged)
{
    struct text loss_name = {0};
    text_add(&loss_name, "Loss in %s at O%d", clamp_dtype_name(audit->precision),
             (int)audit->level);
    put(out, "<div class=tiles>");
    if (audit->finding_count > 0)
        put_tile(out, "Findings", "warn", COUNT_TEXT(audit->finding_count));
    else
        put_tile(out, "Findings", diverged ? "bad" : "good", diverged ? "diverged" : "none");
    put_tile(out, loss_name.chars, isfinite(audit->loss) ? "" : "bad", NUMBER_TEXT(audit->loss, 6));
    put_tile(out, "Loss in fp32", isfinite(audit->fp32_loss) ? "" : "bad",
             NUMBER_TEXT(audit->fp32_loss, 6));
    put_tile(out, "Gradient error", audit->total->disagrees ? "bad" : "",
             PERCENT_TEXT(audit->total->relative_error));
    put_tile(out, "Largest safe scale", audit->max_scale >= 1 ? "" : "bad",
             audit->max_scale > 0 ? SCALE_TEXT(audit->max_scale) : "none");
    put(out, "</div>\n");
}

static void put_item(struct writer *out, const char *class, const char *name, const char *detail,
                     const char *message)
{
    put(out, "<div class=item><div><b class=%s>%s</b><small>", class, name);
    put_html(out, detail);
    put(out, "</small></div><p>");
    put_html(out, message);
    put(out, "</p></div>\n");
}

static void put_events(struct writer *out, const clamp_report *report)
{
    put(out, "<section><h2>Diagnoses</h2>\n");
    for (size_t i = 0; i < report->event_count; i++) {
        const struct event *event = &report->events[i];
        struct text when = {0};
        if (event->count > 1)
            text_add(&when, "%s times, last at step %s", COUNT_TEXT(event->count),
                     COUNT_TEXT(event->last_step));
        const char *class = event->cause == CLAMP_CAUSE_DIVERGED ? "bad"
                            : event->pin_count > 0 || event->action == CLAMP_ACTION_RAISED_SCALE
                                ? "pin"
                            : event->action == CLAMP_ACTION_LOWERED_SCALE ? "soft"
                                                                          : "bad";
        put_item(out, class, clamp_cause_name(event->cause), when.chars, event->message);
    }
    if (report->diagnoses_left_out > 0)
        put(out, "<p class=note>%s diagnoses at other sites are left out.</p>",
            COUNT_TEXT(report->diagnoses_left_out));
    put(out, "</section>\n");
}

static void put_findings(struct writer *out, const clamp_audit *audit, bool diverged)
{
    put(out, "<section><h2>Audit of one batch</h2>\n");
    put_audit_tiles(out, audit, diverged);
    for (int64_t i = 0; i < audit->finding_count; i++) {
        const clamp_audit_finding *finding = audit->findings[i];
        put_item(out, finding->kind == CLAMP_FINDING_NOT_FINITE ? "bad" : "warn",
                 clamp_finding_name(finding->kind),
                 finding->cause == CLAMP_CAUSE_UNKNOWN ? "" : clamp_cause_name(finding->cause),
                 finding->message);
    }
    put_item(out, audit->recommended && !diverged ? "good" : "bad", "Recommendation", "",
             diverged ? "Lower the learning rate. No precision cures a divergence."
                      : audit->advice);
    if (*audit->pytorch_fix) {
        put(out, "<p>" PYTORCH_FIX_HEADING "</p>\n<pre><code>");
        for (const char *line = audit->pytorch_fix, *end; (end = strchr(line, '\n'));
             line = end + 1) {
            struct text one = {0};
            text_add(&one, "%.*s", (int)(end - line), line);
            put_html(out, one.chars);
            put(out, "\n");
        }
        put(out, "</code></pre>\n");
    }
    put(out, "</section>\n");
}

static const struct event *first_divergence_of(const clamp_report *report)
{
    for (size_t i = 0; i < report->event_count; i++)
        if (report->events[i].cause == CLAMP_CAUSE_DIVERGED)
            return &report->events[i];
    return NULL;
}

static void put_alarm(struct writer *out, const char *title, const char *message)
{
    put(out, "<section class=bad><h2>%s</h2><p>", title);
    put_html(out, message);
    put(out, "</p></section>\n");
}

void put_page(struct writer *out, const clamp_report *report, const char *error)
{
    put_head(out, report);
    const struct event *divergence = first_divergence_of(report);
    if (*error)
        put_alarm(out, "Stopped with an error", error);
    if (divergence)
        put_alarm(out, "The run diverged", divergence->message);
    if (report->whole.records > 0) {
        put_run_tiles(out, report);
        put_charts(out, report);
    }
    if (report->event_count > 0)
        put_events(out, report);
    if (report->audit) {
        const clamp_audit *audit = &report->audit->public;
        put_findings(out, audit, divergence);
        put_site_table(out, audit);
        put_gradient_table(out, audit);
    }
    put(out, "<footer>libclamp %s</footer>\n</html>\n", clamp_version());
}
