#include "family.h"
#include "window.h"

#include <stdio.h>

enum kind { MAX, AVERAGE, AVERAGE_INSIDE };

struct pooling {
    enum kind kind;
    struct geometry geometry;
};

static clamp_tensor *run_pool(clamp_tensor **in, const void *args)
{
    const struct pooling *pooling = args;
    const struct geometry *g = &pooling->geometry;
    if (pooling->kind == MAX)
        return (g->rank == 1   ? clamp_max_pool1d
                : g->rank == 2 ? clamp_max_pool2d
                               : clamp_max_pool3d)(
            in[0], g->kernel,
            CLAMP_MAX_POOL_OPTS(.stride = g->stride, .padding = g->padding, .dilation = g->dilation,
                                .ceil_mode = g->ceil_mode));
    return (g->rank == 1   ? clamp_avg_pool1d
            : g->rank == 2 ? clamp_avg_pool2d
                           : clamp_avg_pool3d)(
        in[0], g->kernel,
        CLAMP_AVG_POOL_OPTS(.stride = g->stride, .padding = g->padding, .ceil_mode = g->ceil_mode,
                            .count_include_pad = pooling->kind == AVERAGE));
}

/* Of equal maxima, the first takes the gradient. */
static struct array pool_reference(const struct array *in, const void *args)
{
    const struct pooling *pooling = args;
    struct geometry g = pooling->geometry;
    g.stride = g.stride.count > 0 ? g.stride : g.kernel;
    struct windows windows = windows_over(&g, in, in->dims[in->rank - g.rank - 1]);
    real *inside = scratch_new(windows.taps, sizeof *inside);
    for (int64_t i = 0; i < windows.out.count; i++) {
        const real *plane = in->data + i / windows.positions * windows.plane;
        const int32_t *sources = windows.sources + i % windows.positions * windows.taps;
        real most = K(-INFINITY);
        int64_t count = 0, padded = 0;
        for (int64_t tap = 0; tap < windows.taps; tap++) {
            padded += sources[tap] == IN_PADDING && pooling->kind == AVERAGE;
            if (sources[tap] < 0)
                continue;
            real x = inside[count++] = plane[sources[tap]];
            most = x.value > most.value ? x : most;
        }
        windows.out.data[i] =
            pooling->kind == MAX ? most : r_div(r_sum(inside, count), K((double)(count + padded)));
    }
    return windows.out;
}

static clamp_tensor *run_global(clamp_tensor **in, const void *args)
{
    return *(const enum kind *)args == MAX ? clamp_global_max_pool(in[0])
                                           : clamp_global_avg_pool(in[0]);
}

static struct array global_reference(const struct array *in, const void *args)
{
    struct pooling whole = {*(const enum kind *)args, {in->rank - 2, {in->rank - 2, in->dims + 2}}};
    struct array out = pool_reference(in, &whole);
    out.rank = 2;
    return out;
}

static const char *name_of(char name[static 64], const char *detail, enum kind kind, int rank)
{
    snprintf(name, 64, "%s_pool%dd %s", kind == MAX ? "max" : "avg", rank, detail);
    return name;
}

/* After the rank come the kernel, stride, padding and dilation. */
#define POOL(detail, kind, input, rank, ...)                                                       \
    CASE(name_of((char[64]){0}, detail, kind, rank), run_pool, pool_reference,                     \
         &(struct pooling){kind, {rank, __VA_ARGS__}}, {input})
#define GLOBAL(kind, input)                                                                        \
    CASE((kind) == MAX ? "global_max_pool" : "global_avg_pool", run_global, global_reference,      \
         &(kind), {input})

static void small(struct visitor visitor)
{
    POOL("halving", MAX, VAR(2, 9, 6, 7), 2, D(2));
    POOL("overlapping", MAX, VAR(2, 2, 19), 1, D(3), D(1), D(1));
    POOL("dilated", MAX, VAR(2, 3, 5, 6), 3, D(2, 3, 2), D(1, 2, 2), D(1), D(2, 1, 3));
    POOL("strips", MAX, VAR(1, 2, 8, 19), 2, D(3), D(2), D(1));
    POOL("halving", MAX, VAR(1, 2, 8, 18), 2, D(2));
    POOL("padded", AVERAGE, VAR(2, 3, 5, 6), 2, D(3), D(2), D(1), .ceil_mode = true);
    POOL("inside", AVERAGE_INSIDE, VAR(9, 12), 1, D(4), D(3), D(2), .ceil_mode = true);
    for (enum kind kind = MAX; kind <= AVERAGE; kind++) {
        GLOBAL(kind, VAR(3, 3, 2, 3));
        GLOBAL(kind, VAR(0, 3, 4));
    }
}

/* On a CPU, max pooling with a stride of 2 along rows has kernels of its own. */
static void strips(struct visitor visitor)
{
    uint64_t random = 0;
    for (int i = 0; i < 24; i++) {
        int64_t high = 1 + BELOW(3), wide = 1 + BELOW(4);
        POOL("strips", MAX, VAR(1 + BELOW(2), 2, i ? 16 + BELOW(4) : 70, 7 + BELOW(30)), 2,
             D(high, wide), D(1 + BELOW(3), 2), D(BELOW(2) * (high / 2), BELOW(2) * (wide / 2)),
             D(1 + BELOW(2), 1 + BELOW(2)), .ceil_mode = i % 2);
    }
    POOL("volume strips", MAX, VAR(1, 2, 5, 8, 9), 3, D(3, 2, 2), D(2), D(1, 0, 1));
    POOL("narrow strips", MAX, VAR(3, 1, 9, 2), 2, D(2));
    for (int width = 2; width <= 34; width += 4)
        POOL("halving", MAX, VAR(2, 1, 8, width), 2, D(2));
    POOL("halving layers", MAX, VAR(1, 2, 3, 8, 6), 3, D(1, 2, 2));
}

static void large(struct visitor visitor)
{
    strips(visitor);
    for (enum kind kind = MAX; kind <= AVERAGE_INSIDE; kind++) {
        POOL("volume", kind, VAR(2, 3, 4, 5, 6), 3, D(2, 3, 3), D(1, 2, 2), D(1, 1, 0));
        POOL("gaps", kind, VAR(3, 2, 11, 9), 2, D(2, 1), D(4, 3));
        POOL("long rows", kind, VAR(1, 2, 1501), 1, D(5), D(1), D(2));
        POOL("dropped last window", kind, VAR(2, 2, 5), 1, D(2), D(2), D(1), .ceil_mode = true);
        POOL("overhanging", kind, VAR(2, 2, 2, 7), 2, D(3), .ceil_mode = true);
        POOL("no images", kind, VAR(0, 2, 4, 4), 2, D(2));
        POOL("no channels", kind, VAR(2, 0, 4), 1, D(2));
    }
    POOL("only padding", MAX, VAR(1, 1, 2), 1, D(2), D(1), D(1), D(3));
}

static void selftest(struct visitor visitor)
{
    POOL("overlapping", MAX, VAR(2, 4, 17, 21), 2, D(3), D(2), D(1));
    POOL("halving", MAX, VAR(2, 4, 16, 20), 2, D(2));
    POOL("padded", AVERAGE, VAR(2, 4, 17, 21), 2, D(3), D(3), D(1));
}

static void bench(struct visitor visitor)
{
    POOL("3x3", MAX, VAR(4, 64, 112, 112), 2, D(3), D(2), D(1));
    POOL("2x2", MAX, VAR(4, 64, 112, 112), 2, D(2));
    POOL("2x2", AVERAGE, VAR(4, 64, 112, 112), 2, D(2));
}

const struct case_family pool_cases = {"pool", "pooling", small, large, selftest, bench};
