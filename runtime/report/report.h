/* What a report has gathered, and the parts of its page. */
#ifndef REPORT_REPORT_H
#define REPORT_REPORT_H

#include "audit/audit.h"
#include "core/writer.h"

#include <clamp/report.h>

enum series { SERIES_LOSS, SERIES_SCALE, SERIES_NORM, SERIES_COUNT };

/* Of a series' finite values. */
struct extent {
    double least, most, sum;
    int64_t count;
};

/* Records in a row. It keeps their extremes, so that no spike is lost however many there are. */
struct stretch {
    int64_t first_step, last_step;
    int64_t records, skipped;
    struct extent extents[SERIES_COUNT];
};

/* Even, as stretches merge in pairs; and about one for every two pixels of a chart. */
enum { MAX_STRETCHES = 512 };

/* Diagnoses with one cause, action and site. Each that pinned something stands alone. */
struct event {
    clamp_cause cause;
    clamp_action action;
    char *site, *message; /* the first's */
    int64_t first_step, last_step, count, pin_count;
};

struct fact {
    char *name, *value;
};

struct clamp_report {
    struct object object;
    struct handle handle;
    clamp_context *ctx;
    char *title, *error;
    struct fact *facts;
    size_t fact_count, fact_capacity;

    struct stretch stretches[MAX_STRETCHES], whole;
    size_t stretch_count;
    int64_t records_each; /* in every stretch but the last */
    double last_loss, last_scale;

    struct event *events;
    size_t event_count, event_capacity;
    int64_t diagnoses_left_out;

    struct audit *audit; /* counted; may be NULL */
};

/* html.c. All text from outside goes through put_html, which is safe in attributes too. */
extern const char page_style[];
void put_html(struct writer *out, const char *text);

/* Such as 0.25, 1.3e5, NaN, 12,345 or 3.1%. Valid to the end of the enclosing block. */
enum { NUMBER_TEXT_SIZE = 32 };
#define NUMBER_TEXT(value, digits) number_text(value, digits, (char[NUMBER_TEXT_SIZE]){0})
#define COUNT_TEXT(count) count_text(count, (char[NUMBER_TEXT_SIZE]){0})
#define PERCENT_TEXT(share) percent_text(share, (char[NUMBER_TEXT_SIZE]){0})
const char *percent_text(double share, char *buffer);
const char *number_text(double value, int digits, char *buffer);
const char *count_text(int64_t count, char *buffer);

/* page.c, charts.c and tables.c. `error` is "" if there is none. */
void put_page(struct writer *out, const clamp_report *report, const char *error);
void put_charts(struct writer *out, const clamp_report *report);
void put_site_table(struct writer *out, const clamp_audit *audit);
void put_gradient_table(struct writer *out, const clamp_audit *audit);

#endif
