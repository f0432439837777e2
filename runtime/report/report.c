/* Gathering a run into a bounded record, and saving its page. */
#include "report/report.h"

#include "io/sink.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Past this, only pins and stops are listed. The sites of a model bound those. */
enum { MAX_EVENTS = 100 };

static void destroy_report(void *self)
{
    clamp_report *report = self;
    for (size_t i = 0; i < report->fact_count; i++) {
        free(report->facts[i].name);
        free(report->facts[i].value);
    }
    for (size_t i = 0; i < report->event_count; i++) {
        free(report->events[i].site);
        free(report->events[i].message);
    }
    object_unref(report->audit);
    free(report->facts);
    free(report->events);
    free(report->title);
    free(report->error);
    free(report);
}

clamp_report *clamp_report_new(clamp_context *ctx, const char *title)
{
    clamp_report *report = clamp_ok(ctx) ? object_new(ctx, sizeof *report, destroy_report) : NULL;
    if (!report)
        return NULL;
    report->ctx = ctx;
    report->title = host_string(ctx, title && *title ? title : "libclamp report");
    report->records_each = 1;
    handle_open(&report->handle, ctx, report);
    return report;
}

void clamp_report_free(clamp_report **report)
{
    if (report && *report) {
        handle_close(&(*report)->handle);
        *report = NULL;
    }
}

static void merge(struct stretch *to, const struct stretch *from)
{
    if (to->records == 0) {
        *to = *from;
        return;
    }
    to->first_step = min64(to->first_step, from->first_step);
    to->last_step = max64(to->last_step, from->last_step);
    to->records += from->records;
    to->skipped += from->skipped;
    for (int i = 0; i < SERIES_COUNT; i++) {
        const struct extent a = to->extents[i], b = from->extents[i];
        to->extents[i] = (struct extent){fmin(a.least, b.least), fmax(a.most, b.most),
                                         a.sum + b.sum, a.count + b.count};
    }
}

/* Within fp32's range, so that sums and differences stay finite. */
static struct extent extent_of(double value)
{
    if (!isfinite(value))
        return (struct extent){INFINITY, -INFINITY};
    value = fmax(-FLT_MAX, fmin(value, FLT_MAX));
    return (struct extent){value, value, value, 1};
}

static struct stretch *stretch_with_room(clamp_report *report)
{
    struct stretch *stretches = report->stretches;
    size_t count = report->stretch_count;
    if (count > 0 && stretches[count - 1].records < report->records_each)
        return &stretches[count - 1];
    if (count == MAX_STRETCHES) {
        count /= 2;
        report->records_each *= 2;
        for (size_t i = 0; i < count; i++) {
            stretches[i] = stretches[2 * i];
            merge(&stretches[i], &stretches[2 * i + 1]);
        }
    }
    stretches[count] = (struct stretch){0};
    report->stretch_count = count + 1;
    return &stretches[count];
}

void clamp_report_on_step(void *self, const clamp_step_record *record)
{
    clamp_report *report = self;
    if (!report || !record)
        return;
    const struct stretch one = {
        .first_step = record->step,
        .last_step = record->step,
        .records = 1,
        .skipped = !record->applied,
        .extents = {[SERIES_LOSS] = extent_of(record->loss),
                    [SERIES_SCALE] = extent_of(record->scale),
                    [SERIES_NORM] = extent_of(record->applied ? record->grad_norm : NAN)},
    };
    merge(stretch_with_room(report), &one);
    merge(&report->whole, &one);
    report->last_loss = record->loss;
    report->last_scale = record->scale;
}

static char *copy_of(clamp_report *report, const char *text)
{
    return host_string(report->ctx, text ? text : "");
}

static struct event *event_like(clamp_report *report, const clamp_diagnosis *diagnosis)
{
    for (size_t i = 0; i < report->event_count; i++) {
        struct event *event = &report->events[i];
        if (event->cause == diagnosis->cause && event->action == diagnosis->action &&
            event->pin_count == 0 && event->site && strcmp(event->site, diagnosis->site) == 0)
            return event;
    }
    return NULL;
}

void clamp_report_on_diagnosis(void *self, const clamp_diagnosis *diagnosis)
{
    clamp_report *report = self;
    if (!report || !diagnosis)
        return;
    struct event *event = event_like(report, diagnosis);
    bool is_vital = diagnosis->pin_count > 0 || diagnosis->action == CLAMP_ACTION_STOPPED;
    if (event) {
        event->count++;
        event->last_step = diagnosis->step;
    } else if (report->event_count >= MAX_EVENTS && !is_vital) {
        report->diagnoses_left_out++;
    } else if (RESERVE(report->ctx, report->events, report->event_capacity,
                       report->event_count + 1)) {
        report->events[report->event_count++] = (struct event){
            .cause = diagnosis->cause,
            .action = diagnosis->action,
            .site = copy_of(report, diagnosis->site),
            .message = copy_of(report, diagnosis->message),
            .first_step = diagnosis->step,
            .last_step = diagnosis->step,
            .count = 1,
            .pin_count = diagnosis->pin_count,
        };
    }
}

void clamp_report_add_fact(clamp_report *report, const char *name, const char *value)
{
    if (report &&
        RESERVE(report->ctx, report->facts, report->fact_capacity, report->fact_count + 1))
        report->facts[report->fact_count++] =
            (struct fact){copy_of(report, name), copy_of(report, value)};
}

void clamp_report_set_audit(clamp_report *report, const clamp_audit *audit)
{
    if (!report)
        return;
    struct audit *owner = audit ? audit_of(audit) : NULL, *earlier = report->audit;
    if (owner && owner->ctx != report->ctx) {
        fail(report->ctx, CLAMP_ERROR_ARGUMENT,
             "clamp_report_set_audit: the audit belongs to another context");
        return;
    }
    report->audit = object_ref(owner);
    object_unref(earlier);
}

void clamp_report_set_error(clamp_report *report, const char *message)
{
    if (report) {
        free(report->error);
        report->error = copy_of(report, message);
    }
}

static bool write_page(const clamp_report *report, const char *path, const char *error)
{
    struct sink sink;
    struct writer out;
    sink_open(&sink, report->ctx, "clamp_report_save", path);
    writer_open(&out, report->ctx);
    put_page(&out, report, error);
    char *page = writer_finish(&out);
    sink_write(&sink, page, out.length);
    free(page);
    return sink_finish(&sink);
}

/* Saving never uses the device, so any error can be set aside for the while. */
bool clamp_report_save(const clamp_report *report, const char *path)
{
    if (!report)
        return false;
    clamp_context *ctx = report->ctx;
    const clamp_status status = ctx->status;
    const struct text message = ctx->message;
    ctx->status = CLAMP_OK;
    ctx->message = (struct text){0};
    bool written =
        write_page(report, path, report->error && *report->error ? report->error : message.chars);
    if (status != CLAMP_OK) {
        ctx->status = status;
        ctx->message = message;
    }
    return written;
}
