/* An audit's sites, with their histograms, and its gradients. */
#include "report/report.h"

#include <math.h>

enum { MAX_ROWS = 300, PLOT_WIDTH = 300, PLOT_HEIGHT = 22 };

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

static bool stands_out(const clamp_audit_values *values)
{
    return values && (has_non_finite(values) || values->headroom < SAFE_HEADROOM ||
                      values->flushed >= NOTABLE_SHARE);
}

/* A long table has its first rows, and as many again of the later ones that stand out. */
static bool has_room(int64_t *shown, bool is_notable)
{
    bool room = *shown < (is_notable ? 2 * MAX_ROWS : MAX_ROWS);
    *shown += room;
    return room;
}

static void end_table(struct writer *out, int64_t shown, int64_t count)
{
    put(out, "</table>");
    if (shown < count)
        put(out, "<p class=note>%s more rows are left out. The audit's JSON has them all.</p>",
            COUNT_TEXT(count - shown));
    put(out, "</section>\n");
}

static void put_name(struct writer *out, const char *name)
{
    put(out, "\n<tr><td><code>");
    put_html(out, name);
    put(out, "</code>");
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
    put(out, "</g></svg>\n<table><thead><tr><th>site<th width=42>type");
    put_plot_heading(out, "Result", "");
    put_plot_heading(out, audit->scale == 1 ? "Gradient" : "Gradient × ",
                     audit->scale == 1 ? "" : SCALE_TEXT(audit->scale));
    put(out, "<tbody>");
    int64_t shown = 0;
    for (int64_t i = 0; i < audit->site_count; i++) {
        const clamp_audit_site *site = audit->sites[i];
        if (!has_room(&shown, stands_out(site->result) || stands_out(site->gradient)))
            continue;
        put_name(out, site->name);
        put_cell(out, site->result->dtype == CLAMP_F32 ? "soft" : NULL);
        put(out, "%s", clamp_dtype_name(site->result->dtype));
        put_values(out, site->result, 1);
        put_values(out, site->gradient, audit->scale);
    }
    end_table(out, shown, audit->site_count);
}

void put_gradient_table(struct writer *out, const clamp_audit *audit)
{
    put(out,
        "<section><h2>Gradients</h2><p class=note>Each parameter's gradient in %s, unscaled, "
        "against its gradient in fp32.</p>\n<table><thead><tr><th width=35%%>parameter<th>norm"
        "<th>largest<th>norm in fp32<th>cosine<th>relative error<tbody>",
        clamp_dtype_name(audit->precision));
    int64_t shown = 0;
    for (int64_t i = 0; i < audit->gradient_count; i++) {
        const clamp_audit_gradient *gradient = audit->gradients[i];
        if (!has_room(&shown, gradient->disagrees))
            continue;
        put_name(out, gradient->name);
        put(out, "<td>%s<td>%s<td>%s", NUMBER_TEXT(gradient->norm, 3),
            NUMBER_TEXT(gradient->largest, 3), NUMBER_TEXT(gradient->fp32_norm, 3));
        if (gradient->is_noise && !gradient->disagrees) {
            put(out, "<td class=soft colspan=2>zero in fp32, but for rounding");
            continue;
        }
        if (isfinite(gradient->cosine))
            put(out, "<td>%.6f", gradient->cosine);
        else
            put(out, "<td>NaN");
        put_cell(out, gradient->disagrees ? "bad" : NULL);
        put(out, "%s", PERCENT_TEXT(gradient->relative_error));
    }
    end_table(out, shown, audit->gradient_count);
}
