/* Loss, scale and gradient norm over the steps, as SVG. */
#include "report/report.h"

#include <math.h>

/* In the units of the view box, which are about pixels. */
enum { WIDTH = 1090, LEFT = 62, RIGHT = WIDTH - 16, TOP = 34, FOOT = 28, MAX_TICKS = 12 };

/* Up to this many get a line across the chart. More would drown its spikes. */
enum { FEW_SKIPS = 12 };

/* A series that spans more than this factor gets a logarithmic axis. */
static const double WIDE_SPAN = 30;

/* `low` and `high` are logarithms if there is a base. */
struct axis {
    double base, low, high, tick;
    double start, end; /* where they are drawn */
};

struct chart {
    struct writer *out;
    const clamp_report *report;
    enum series series;
    struct axis x, y;
};

/* 1, 2 or 5 times a power of ten. */
static double round_tick(double least)
{
    double power = pow(10, floor(log10(least))), ratio = least / power;
    return power * (ratio <= 1 ? 1 : ratio <= 2 ? 2 : ratio <= 5 ? 5 : 10);
}

static double place(const struct axis *axis, double position)
{
    double share = (position - axis->low) / (axis->high - axis->low);
    return axis->start + fmax(0, fmin(share, 1)) * (axis->end - axis->start);
}

/* On a logarithmic axis, zero lies on the floor. */
static double y_of(const struct chart *chart, double value)
{
    const struct axis *y = &chart->y;
    return place(y, !y->base ? value : value > 0 ? log2(value) / log2(y->base) : y->low);
}

static double x_of(const struct chart *chart, const struct stretch *stretch)
{
    return place(&chart->x, ((double)stretch->first_step + (double)stretch->last_step) / 2);
}

static struct axis step_axis(const clamp_report *report)
{
    double low = (double)report->whole.first_step, high = (double)report->whole.last_step;
    for (size_t i = 0; i < report->event_count; i++)
        high = fmax(high, (double)report->events[i].last_step);
    high = fmax(high, low + fmax(1, fabs(low) * 1e-9));
    low -= (high - low) / 200; /* keeps a mark at the first step clear of the labels */
    return (struct axis){0, low, high, fmax(1, round_tick((high - low) / 9)), LEFT, RIGHT};
}

static double least_positive(const clamp_report *report, enum series series)
{
    double least = INFINITY;
    for (size_t i = 0; i < report->stretch_count; i++) {
        const struct extent *extent = &report->stretches[i].extents[series];
        if (extent->most > 0)
            least = fmin(least, extent->least > 0 ? extent->least : extent->most);
    }
    return least;
}

static struct axis value_axis(const clamp_report *report, enum series series, int height)
{
    const struct extent *all = &report->whole.extents[series];
    struct axis axis = {0, all->least, all->most, 0, TOP + height, TOP};
    double least = least_positive(report, series);
    if (all->least >= 0 && all->most > 0 &&
        (series == SERIES_SCALE || all->most / least > WIDE_SPAN)) {
        axis.base = series == SERIES_SCALE ? 2 : 10;
        axis.low = floor(log2(least) / log2(axis.base));
        axis.high = ceil(log2(all->most) / log2(axis.base));
    }
    if (axis.high - axis.low <= 1e-6 * fabs(axis.high) + 1e-45) {
        double margin = axis.base || fabs(axis.high) < 1e-37 ? 1 : fabs(axis.high) / 10;
        axis.low -= margin;
        axis.high += margin;
    }
    double least_tick = (axis.high - axis.low) / (height / 30.0);
    axis.tick = axis.base ? ceil(least_tick) : round_tick(least_tick);
    if (!axis.base) {
        axis.low = floor(axis.low / axis.tick) * axis.tick;
        axis.high = ceil(axis.high / axis.tick) * axis.tick;
    }
    return axis;
}

/* The position of tick i; NaN past the last. */
static double tick_at(const struct axis *axis, int i)
{
    double position = (ceil(axis->low / axis->tick - 1e-6) + i) * axis->tick;
    return i < MAX_TICKS && position <= axis->high + axis->tick * 1e-6 ? position : NAN;
}

static void put_axes(const struct chart *chart)
{
    const struct axis *x = &chart->x, *y = &chart->y;
    double at;
    put(chart->out, "<path class=grid d='M%d %.0fH%d'/>\n", LEFT, y->start, RIGHT);
    for (int i = 0; !isnan(at = tick_at(y, i)); i++)
        put(chart->out,
            "<path class=grid d='M%d %.1fH%d'/><text x=%d y=%.1f text-anchor=end>%s</text>\n", LEFT,
            place(y, at), RIGHT, LEFT - 8, place(y, at) + 4,
            y->base == 2 ? SCALE_TEXT(exp2(at)) : NUMBER_TEXT(y->base ? pow(10, at) : at + 0.0, 7));
    for (int i = 0; !isnan(at = tick_at(x, i)) && fabs(at) < 0x1p62; i++)
        put(chart->out, "<text x=%.1f y=%.0f text-anchor=%s>%s</text>\n", place(x, at),
            y->start + 18, place(x, at) > RIGHT - 12 ? "end" : "middle", COUNT_TEXT((int64_t)at));
}

static void put_band(const struct chart *chart)
{
    const clamp_report *report = chart->report;
    put(chart->out, "<path class='line band' stroke-width=%.2f d='",
        (RIGHT - LEFT) / (double)report->stretch_count);
    for (size_t i = 0; i < report->stretch_count; i++) {
        const struct extent *extent = &report->stretches[i].extents[chart->series];
        if (extent->most > extent->least)
            put(chart->out, "M%.1f %.1fV%.1f", x_of(chart, &report->stretches[i]),
                y_of(chart, extent->least), y_of(chart, extent->most));
    }
    put(chart->out, "'/>\n");
}

/* It breaks where there is no finite value. A move of no length draws a lone point as a dot. */
static void put_means(const struct chart *chart)
{
    const clamp_report *report = chart->report;
    bool joined = false;
    put(chart->out, "<path class='line mean' d='");
    for (size_t i = 0; i < report->stretch_count; i++) {
        const struct extent *extent = &report->stretches[i].extents[chart->series];
        if (extent->count > 0) {
            double x = x_of(chart, &report->stretches[i]);
            double y = y_of(chart, extent->sum / (double)extent->count);
            if (!joined)
                put(chart->out, "M%.1f %.1fh0", x, y);
            else
                put(chart->out, chart->series == SERIES_SCALE ? "H%.1fV%.1f" : "L%.1f %.1f", x, y);
        }
        joined = extent->count > 0;
    }
    put(chart->out, "'/>\n");
}

static void put_skips(const struct chart *chart, const char *class, double top)
{
    const clamp_report *report = chart->report;
    put(chart->out, "<path class='bad skip%s' d='", class);
    for (size_t i = 0; i < report->stretch_count; i++)
        if (report->stretches[i].skipped > 0)
            put(chart->out, "M%.1f %.0fV%.0f", x_of(chart, &report->stretches[i]), chart->y.start,
                top);
    put(chart->out, "'/>\n");
}

static void put_pins(const struct chart *chart)
{
    for (size_t i = 0; i < chart->report->event_count; i++) {
        const struct event *event = &chart->report->events[i];
        if (event->pin_count == 0)
            continue;
        put(chart->out, "<path class=pin d='M%.1f %dV%.0f'><title>step %lld: pinned for ",
            place(&chart->x, (double)event->first_step), TOP, chart->y.start,
            (long long)event->first_step);
        put_html(chart->out, event->site);
        put(chart->out, "</title></path>\n");
    }
}

static void put_range(const struct chart *chart)
{
    const struct extent *all = &chart->report->whole.extents[chart->series];
    bool is_scale = chart->series == SERIES_SCALE;
    put(chart->out, "<text x=%d y=20 text-anchor=end>%s %s", RIGHT,
        all->least == all->most ? "always" : "from",
        is_scale ? SCALE_TEXT(all->least) : NUMBER_TEXT(all->least, 4));
    if (all->least != all->most)
        put(chart->out, " to %s%s", is_scale ? SCALE_TEXT(all->most) : NUMBER_TEXT(all->most, 4),
            chart->y.base ? ", on a logarithmic axis" : "");
    put(chart->out, "</text>\n");
}

static void put_chart(struct writer *out, const clamp_report *report, enum series series,
                      const char *name, int height)
{
    const struct extent *all = &report->whole.extents[series];
    if (all->count == 0) {
        put(out, "<p class=note>%s: no step has a finite value.</p>\n", name);
        return;
    }
    const struct chart chart = {out, report, series, step_axis(report),
                                value_axis(report, series, height)};
    put(out,
        "<svg class=chart viewBox='0 0 %d %d' role=img aria-label='%s'>\n"
        "<text class=name y=20>%s</text>",
        WIDTH, TOP + height + FOOT, name, name);
    put_range(&chart);
    put_axes(&chart);
    if (report->whole.skipped <= FEW_SKIPS)
        put_skips(&chart, " through", TOP);
    put_skips(&chart, "", chart.y.start - 7);
    put_pins(&chart);
    put_band(&chart);
    put_means(&chart);
    put(out, "</svg>\n");
}

void put_charts(struct writer *out, const clamp_report *report)
{
    put(out, "<section><h2>Training</h2><p class=facts><span>by step</span>"
             "<span><i class=bad></i>skipped</span><span><i class=pin></i>pinned to fp32</span>");
    if (report->records_each > 1)
        put(out,
            "<span><i class=line></i>the mean of %s steps, in a band from their least to "
            "their greatest</span>",
            COUNT_TEXT(report->records_each));
    put(out, "</p>\n");
    put_chart(out, report, SERIES_LOSS, "Loss", 160);
    put_chart(out, report, SERIES_NORM, "Gradient norm", 100);
    put_chart(out, report, SERIES_SCALE, "Loss scale", 70);
    put(out, "</section>\n");
}
