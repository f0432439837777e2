/* An audit's sites, with their histograms, and its gradients. */
#include "report/report.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* A table of more than FEW_ROWS shows its WORST_ROWS, and the rest on a click. */
enum { FEW_ROWS = 30, WORST_ROWS = 12, MAX_ROWS = 300, PLOT_WIDTH = 300, PLOT_HEIGHT = 22 };

/* Exponents of two. Values below a type's LEAST round to zero; those from its LIMIT overflow. */
enum { F16_LEAST = -25, F16_NORMAL = -14, F16_LIMIT = 16, BF16_LEAST = -134, BF16_LIMIT = 128 };

/* The axis is linear round fp16's range, and squeezed beyond it so that bf16's fits too. */
static double x_of(double exponent)
{
    static const double knots[][2] = {
        {-150, 0}, {BF16_LEAST, 6}, {-40, 36}, {24, 264}, {BF16_LIMIT, 294}, {144, PLOT_WIDTH},
    };
    size_t i = 1;
    while (i + 1 < COUNT_OF(knots) && exponent > knots[i][0])
        i++;
    double share = (exponent - knots[i - 1][0]) / (knots[i][0] - knots[i - 1][0]);
    return knots[i - 1][1] + fmax(0, fmin(share, 1)) * (knots[i][1] - knots[i - 1][1]);
}

static double percent_of(int exponent)
{
    return 100 * x_of(exponent) / PLOT_WIDTH;
}

static void put_zone(struct writer *out, const char *class, int from, int to, int height)
{
    put(out, "<rect class=%s x=%.1f%% width=%.1f%% height=%d />", class, percent_of(from),
        percent_of(to) - percent_of(from), height);
}

static void put_zones(struct writer *out, int height)
{
    put_zone(out, "wide", BF16_LEAST, BF16_LIMIT, height);
    put_zone(out, "thin", F16_LEAST, F16_NORMAL, height);
    put_zone(out, "zone", F16_NORMAL, F16_LIMIT, height);
}

static void put_label(struct writer *out, int exponent, int y, const char *text)
{
    put(out, "<text x=%.1f%% y=%d text-anchor=middle>%s</text>", percent_of(exponent), y, text);
}

static void put_plot_heading(struct writer *out, const char *title, const char *scale)
{
    put(out, "<th class=plot><b>%s%s</b><svg>", title, scale);
    put_zones(out, 17);
    put_label(out, -42, 13, "bf16");
    put_label(out, (F16_NORMAL + F16_LIMIT) / 2, 13, "fp16");
    put_label(out, F16_LEAST, 30, "3e-8");
    put_label(out, F16_NORMAL, 30, "6e-5");
    put_label(out, 0, 30, "1");
    put_label(out, F16_LIMIT, 30, "65504");
    put(out, "</svg><th width=98>headroom<th width=66>flushed");
}

enum fate { FITS, LOSES_DIGITS, IS_LOST, NO_FATE };

/* What the site's own type does to values in the bin from 2^exponent. */
static enum fate fate_of(double exponent, clamp_dtype dtype)
{
    if (dtype != CLAMP_F16)
        return exponent >= BF16_LIMIT ? IS_LOST : FITS;
    if (exponent < F16_LEAST || exponent >= F16_LIMIT)
        return IS_LOST;
    return exponent < F16_NORMAL ? LOSES_DIGITS : FITS;
}

/* Heights are square roots, with a floor, so that a few outliers still show. */
static void put_histogram(struct writer *out, const clamp_audit_values *values, double scale)
{
    const char *const classes[] = {values->dtype == CLAMP_F32 ? "soft" : "line", "warn", "bad"};
    int64_t tallest = 0;
    for (int e = 0; e < CLAMP_EXPONENTS; e++)
        tallest = max64(tallest, values->exponents[e]);

    put(out, "<td class=plot><svg viewBox='0 0 %d %d' preserveAspectRatio=none>", PLOT_WIDTH,
        PLOT_HEIGHT);
    put(out, "<title>largest %s</title><use href=#zones /><path d='",
        NUMBER_TEXT(values->largest * scale, 3));
    enum fate fate = NO_FATE;
    for (int e = 0; e < CLAMP_EXPONENTS; e++) {
        double exponent = e - 127 + log2(scale);
        if (values->exponents[e] == 0)
            continue;
        if (fate != fate_of(exponent, values->dtype)) {
            fate = fate_of(exponent, values->dtype);
            put(out, "'/><path class=%s d='", classes[fate]);
        }
        double height =
            2 + (PLOT_HEIGHT - 3) * sqrt((double)values->exponents[e] / (double)tallest);
        double x = x_of(exponent);
        put(out, "M%.1f %dv-%.0fh%.2gV%d", x, PLOT_HEIGHT, height,
            fmax(0.85 * (x_of(exponent + 1) - x), 1), PLOT_HEIGHT);
    }
    put(out, "'/></svg>");
}

static const char *headroom_class(const clamp_audit_values *values)
{
    if (values->headroom <= 1 || values->nans > 0 || values->infinities > values->fp32_non_finite)
        return "bad";
    return values->headroom < SAFE_HEADROOM ? "warn" : values->dtype == CLAMP_F32 ? "soft" : NULL;
}

static const char *flushed_class(const clamp_audit_values *values)
{
    return values->flushed >= 0.5 ? "bad" : values->flushed >= NOTABLE_SHARE ? "warn" : "soft";
}

static void put_cell(struct writer *out, const char *class)
{
    put(out, "<td%s%s>", class ? " class=" : "", class ? class : "");
}

static void put_values(struct writer *out, const clamp_audit_values *values, double scale)
{
    if (!values) {
        put(out, "<td class=plot><td><td>");
        return;
    }
    put_histogram(out, values, scale);
    put_cell(out, headroom_class(values));
    if (has_non_finite(values))
        put(out, "<small title='%s NaN and %s infinite, of %s'>has %s</small> ",
            COUNT_TEXT(values->nans), COUNT_TEXT(values->infinities), COUNT_TEXT(values->count),
            values->nans > 0 ? "NaN" : "∞");
    if (!has_non_finite(values) || values->headroom < 1)
        put(out, "%s%s", NUMBER_TEXT(values->headroom, 2), isfinite(values->headroom) ? "×" : "");
    put_cell(out, flushed_class(values));
    if (values->flushed > 0 && values->flushed < 0.001)
        put(out, "&lt;0.1%%");
    else
        put(out, "%s", PERCENT_TEXT(values->flushed));
}

static void put_name(struct writer *out, const char *name)
{
    put(out, "\n<tr><td><code>");
    put_html(out, name);
    put(out, "</code>");
}

struct table {
    const clamp_audit *audit;
    int64_t count;
    void (*put_heading)(struct writer *out, const clamp_audit *audit);
    void (*put_row)(struct writer *out, const clamp_audit *audit, int64_t row);
    double (*badness)(const clamp_audit *audit, int64_t row); /* from 1 on, the row stands out */
};

/* The worst row after `previous` in that order, where equals go by position; -1 if there is none.
 */
static int64_t next_worst(const struct table *table, int64_t previous)
{
    double limit = previous < 0 ? INFINITY : table->badness(table->audit, previous),
           most = -INFINITY;
    int64_t worst = -1;
    for (int64_t row = 0; row < table->count; row++) {
        double badness = table->badness(table->audit, row);
        if ((badness < limit || (badness == limit && row > previous)) && badness > most) {
            most = badness;
            worst = row;
        }
    }
    return worst;
}

/* The first rows, and as many again of the later ones that stand out. */
static void put_rows_in_order(struct writer *out, const struct table *table)
{
    int64_t shown = 0;
    table->put_heading(out, table->audit);
    for (int64_t row = 0; row < table->count; row++) {
        if (shown < (table->badness(table->audit, row) >= 1 ? 2 * MAX_ROWS : MAX_ROWS)) {
            table->put_row(out, table->audit, row);
            shown++;
        }
    }
    put(out, "</table>");
    if (shown < table->count)
        put(out, "<p class=note>%s more rows are left out. The audit's JSON has them all.</p>",
            COUNT_TEXT(table->count - shown));
}

static void put_table(struct writer *out, const struct table *table)
{
    if (table->count > FEW_ROWS) {
        table->put_heading(out, table->audit);
        for (int64_t shown = 0, row = -1; shown < WORST_ROWS && (row = next_worst(table, row)) >= 0;
             shown++)
            table->put_row(out, table->audit, row);
        put(out, "</table><details><summary>Those are the worst %d. Show all %s in order</summary>",
            WORST_ROWS, COUNT_TEXT(table->count));
    }
    put_rows_in_order(out, table);
    put(out, "%s</section>\n", table->count > FEW_ROWS ? "</details>" : "");
}

static void put_site_heading(struct writer *out, const clamp_audit *audit)
{
    put(out, "<table><thead><tr><th>site<th width=42>type");
    put_plot_heading(out, "Result", "");
    put_plot_heading(out, audit->scale == 1 ? "Gradient" : "Gradient × ",
                     audit->scale == 1 ? "" : SCALE_TEXT(audit->scale));
    put(out, "<tbody>");
}

static void put_site(struct writer *out, const clamp_audit *audit, int64_t row)
{
    const clamp_audit_site *site = audit->sites[row];
    put_name(out, site->name);
    put_cell(out, site->result->dtype == CLAMP_F32 ? "soft" : NULL);
    put(out, "%s", clamp_dtype_name(site->result->dtype));
    put_values(out, site->result, 1);
    put_values(out, site->gradient, audit->scale);
}

/* A site that only received a NaN comes after all whose own values do not fit. */
static double badness_of(const clamp_audit_values *values)
{
    if (!values)
        return 0;
    bool is_spoiled = values->nans + values->infinities > values->fp32_non_finite;
    double flushed = values->flushed >= NOTABLE_SHARE ? 1 + values->flushed : 0;
    double fullness = SAFE_HEADROOM / values->headroom;
    return is_spoiled ? 1 + fullness : fmax(fullness, flushed);
}

/* The sites of findings come first, in their order. */
static double site_badness(const clamp_audit *audit, int64_t row)
{
    const clamp_audit_site *site = audit->sites[row];
    for (int64_t i = 0; i < audit->finding_count; i++)
        if (strcmp(audit->findings[i]->where, site->name) == 0)
            return DBL_MAX / (double)(i + 1);
    return fmin(fmax(badness_of(site->result), badness_of(site->gradient)), FLT_MAX);
}

void put_site_table(struct writer *out, const clamp_audit *audit)
{
    put(out,
        "<section><h2>Ranges</h2><p class=note>The magnitudes at each site, as fp32 computes them. "
        "In the site's own type they <b class=line>fit</b>, <b class=warn>lose digits</b> or "
        "<b class=bad>become zero or infinite</b>; grey ones are stored in fp32. Beyond fp16 the "
        "axis is squeezed, out to bf16's limits of 5e-41 and 3e38.</p>\n"
        "<svg height=0><g id=zones>");
    put_zones(out, PLOT_HEIGHT);
    put(out, "</g></svg>\n");
    put_table(out,
              &(struct table){audit, audit->site_count, put_site_heading, put_site, site_badness});
}

static void put_gradient_heading(struct writer *out, const clamp_audit *audit)
{
    put(out,
        "<table><thead><tr><th width=35%%>parameter<th>norm in %s<th>largest<th>norm in "
        "fp32<th>cosine<th>relative error<tbody>",
        clamp_dtype_name(audit->precision));
}

static void put_gradient(struct writer *out, const clamp_audit *audit, int64_t row)
{
    const clamp_audit_gradient *gradient = audit->gradients[row];
    put_name(out, gradient->name);
    put(out, "<td>%s<td>%s<td>%s", NUMBER_TEXT(gradient->norm, 3),
        NUMBER_TEXT(gradient->largest, 3), NUMBER_TEXT(gradient->fp32_norm, 3));
    if (gradient->is_noise && !gradient->disagrees) {
        put(out, "<td class=soft colspan=2>zero in fp32, but for rounding");
        return;
    }
    if (isfinite(gradient->cosine))
        put(out, "<td>%.6f", gradient->cosine);
    else
        put(out, "<td>NaN");
    put_cell(out, gradient->disagrees ? "bad" : NULL);
    put(out, "%s", PERCENT_TEXT(gradient->relative_error));
}

static double gradient_badness(const clamp_audit *audit, int64_t row)
{
    const clamp_audit_gradient *gradient = audit->gradients[row];
    double error =
        isnan(gradient->relative_error) ? FLT_MAX : fmin(gradient->relative_error, FLT_MAX);
    return gradient->disagrees ? 1 + error : gradient->is_noise ? 0 : error / (1 + error);
}

void put_gradient_table(struct writer *out, const clamp_audit *audit)
{
    put(out, "<section><h2>Gradients</h2><p class=note>Each parameter's gradient, unscaled, "
             "against its gradient in fp32.</p>\n");
    put_table(out, &(struct table){audit, audit->gradient_count, put_gradient_heading, put_gradient,
                                   gradient_badness});
}
