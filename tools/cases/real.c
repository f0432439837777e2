#include "real.h"

#include "scratch.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

/* Relative errors in fp32: half an ulp for each step of a sum, an ulp for arithmetic, and four for
 * functions, as OpenCL allows. */
static const double SUM_STEP = 0x1p-24, ARITHMETIC = 0x1p-23, FUNCTION = 0x1p-21;

/* ---- Error bounds ---- */

static double size_of(struct bounded x)
{
    return fabs(x.value) + x.error;
}

static struct bounded exactly(double value)
{
    return (struct bounded){value, 0};
}

static struct bounded negated(struct bounded x)
{
    return (struct bounded){-x.value, x.error};
}

static struct bounded computed(double value, double error, double relative)
{
    return (struct bounded){value, error + relative * (fabs(value) + error) + FLT_MIN};
}

struct bounded bounded_sum(struct bounded a, struct bounded b)
{
    return computed(a.value + b.value, a.error + b.error, ARITHMETIC);
}

static inline struct bounded product(struct bounded a, struct bounded b)
{
    return computed(a.value * b.value, a.error * size_of(b) + b.error * fabs(a.value), ARITHMETIC);
}

static struct bounded through(double (*monotonic)(double), struct bounded x)
{
    double y = monotonic(x.value);
    if (x.error == 0)
        return computed(y, 0, FUNCTION);
    double moved =
        fmax(fabs(monotonic(x.value - x.error) - y), fabs(monotonic(x.value + x.error) - y));
    return computed(y, moved, FUNCTION);
}

static double reciprocal(double x)
{
    return 1 / x;
}

static inline void add_term(struct total *total, struct bounded term)
{
    total->sum.value += term.value;
    total->sum.error += term.error;
    total->size += size_of(term);
    total->terms++;
}

/* ---- The tape ---- */

struct edge {
    uint32_t from;
    struct bounded slope;
};

/* Its edges start where those of the node before it end. */
struct node {
    size_t edge_end;
    const struct gradient_hook *hook;
    struct total gradient;
};

static struct {
    struct node *nodes; /* from 1 to `last` */
    struct edge *edges;
    uint32_t last;
    size_t edge_count, node_capacity, edge_capacity;
    bool paused;
} tape;

static void *grow(void *list, size_t *capacity, size_t size)
{
    *capacity = 2 * *capacity + 4096;
    return or_exit(realloc(list, *capacity * size));
}

static size_t edge_end(uint32_t node)
{
    return node ? tape.nodes[node].edge_end : 0;
}

static struct bounded bounds(real x)
{
    return (struct bounded){x.value, x.error};
}

/* To the next node. */
static inline void add_edge(real from, struct bounded slope)
{
    if (!from.node || tape.paused)
        return;
    if (tape.edge_count == tape.edge_capacity)
        tape.edges = grow(tape.edges, &tape.edge_capacity, sizeof *tape.edges);
    tape.edges[tape.edge_count++] = (struct edge){from.node, slope};
}

static real add_node(struct bounded x, const struct gradient_hook *hook)
{
    if (++tape.last >= tape.node_capacity)
        tape.nodes = grow(tape.nodes, &tape.node_capacity, sizeof *tape.nodes);
    tape.nodes[tape.last] = (struct node){tape.edge_count, hook};
    return (real){x.value, x.error, tape.last};
}

/* A node for the edges just added, or a constant if there are none. */
static real result(struct bounded x)
{
    return tape.edge_count > edge_end(tape.last) ? add_node(x, NULL) : (real){x.value, x.error};
}

uint32_t r_mark(void)
{
    return tape.last;
}

void r_rewind(uint32_t mark)
{
    tape.last = mark;
    tape.edge_count = edge_end(mark);
}

bool r_slopes_within(uint32_t mark, double limit)
{
    for (size_t i = edge_end(mark); i < tape.edge_count; i++)
        if (!(size_of(tape.edges[i].slope) <= limit))
            return false;
    return true;
}

/* Passes on the gradients of the nodes after `mark`. A hook may move the tape in memory. */
static void propagate(uint32_t mark)
{
    for (uint32_t node = tape.last; node > mark; node--) {
        struct total total = tape.nodes[node].gradient;
        const struct gradient_hook *hook = tape.nodes[node].hook;
        if (total.terms == 0)
            continue;
        if (hook)
            total.sum = hook->run(hook, node, total);
        else
            total.sum.error += (total.terms - 1) * (SUM_STEP * total.size + FLT_MIN);
        tape.nodes[node].gradient = total;
        for (size_t i = edge_end(node - 1), end = edge_end(node); i < end; i++)
            add_term(&tape.nodes[tape.edges[i].from].gradient,
                     product(total.sum, tape.edges[i].slope));
    }
}

static void seed(real x, struct bounded grad)
{
    if (x.node)
        add_term(&tape.nodes[x.node].gradient, grad);
}

void r_backward(const real *results, const double *grads, int64_t count)
{
    for (uint32_t node = 1; node <= tape.last; node++)
        tape.nodes[node].gradient = (struct total){0};
    for (int64_t i = 0; i < count; i++)
        seed(results[i], exactly(grads[i]));
    propagate(0);
}

struct bounded r_gradient(real x)
{
    return x.node ? tape.nodes[x.node].gradient.sum : exactly(0);
}

real r_substitute(real x, double value, const struct gradient_hook *hook)
{
    add_edge(x, exactly(1));
    return add_node(exactly(value), hook);
}

struct recomputation {
    struct gradient_hook hook;
    real (*element)(const void *data, int64_t i);
    const void *data;
    uint32_t first_node;
};

static struct bounded recompute_element(const struct gradient_hook *hook, uint32_t node,
                                        struct total total)
{
    const struct recomputation *of = (const struct recomputation *)hook;
    uint32_t mark = r_mark();
    seed(of->element(of->data, node - of->first_node), total.sum);
    propagate(mark);
    r_rewind(mark);
    return total.sum;
}

void r_recompute(real *out, int64_t count, real (*element)(const void *data, int64_t i),
                 const void *data)
{
    struct recomputation *of = scratch_new(1, sizeof *of);
    *of = (struct recomputation){{recompute_element}, element, data, tape.last + 1};
    tape.paused = true;
    for (int64_t i = 0; i < count; i++)
        out[i] = add_node(bounds(element(data, i)), &of->hook);
    tape.paused = false;
}

/* ---- Arithmetic ---- */

real r_constant(double value)
{
    return (real){value, fabs(value - (float)value)};
}

real r_variable(double value)
{
    return add_node(exactly(value), NULL);
}

static real unary(real x, struct bounded value, struct bounded slope)
{
    add_edge(x, slope);
    return result(value);
}

real r_add(real a, real b)
{
    add_edge(a, exactly(1));
    add_edge(b, exactly(1));
    return result(bounded_sum(bounds(a), bounds(b)));
}

real r_neg(real x)
{
    return unary(x, negated(bounds(x)), exactly(-1));
}

real r_sub(real a, real b)
{
    return r_add(a, r_neg(b));
}

real r_mul(real a, real b)
{
    add_edge(a, bounds(b));
    add_edge(b, bounds(a));
    return result(product(bounds(a), bounds(b)));
}

real r_div(real a, real b)
{
    struct bounded y = through(reciprocal, bounds(b));
    return r_mul(a, unary(b, y, product(y, negated(y))));
}

real r_exp(real x)
{
    struct bounded y = through(exp, bounds(x));
    return unary(x, y, y);
}

real r_log(real x)
{
    return unary(x, through(log, bounds(x)), through(reciprocal, bounds(x)));
}

real r_sqrt(real x)
{
    struct bounded y = through(sqrt, bounds(x));
    return unary(x, y, product(exactly(0.5), through(reciprocal, y)));
}

real r_tanh(real x)
{
    struct bounded y = through(tanh, bounds(x));
    return unary(x, y, bounded_sum(exactly(1), product(y, negated(y))));
}

static double normal_cdf(double x)
{
    return erfc(-x * M_SQRT1_2) / 2;
}

/* With the error that docs/performance.md states for gelu. */
real r_normal_cdf(real x)
{
    struct bounded v = bounds(x), y = through(normal_cdf, v);
    y.error += ((8 + v.value * v.value / 2) * 0x1p-23 - FUNCTION) * y.value;
    struct bounded bell = through(exp, product(v, (struct bounded){-v.value / 2, v.error / 2}));
    return unary(x, y, product(exactly(1 / sqrt(2 * M_PI)), bell));
}

/* The value's bound is to first order, and the derivative's takes x as exact. */
real r_function(real x, double value, double slope)
{
    return unary(x, computed(value, fabs(slope) * x.error, FUNCTION), computed(slope, 0, FUNCTION));
}

static real sum_of_terms(struct total total)
{
    total.sum.error += total.terms * SUM_STEP * total.size;
    return result(total.sum);
}

real r_sum(const real *x, int64_t count)
{
    struct total total = {0};
    for (int64_t i = 0; i < count; i++) {
        add_edge(x[i], exactly(1));
        add_term(&total, bounds(x[i]));
    }
    return sum_of_terms(total);
}

real r_dot(const real *a, int64_t a_step, const real *b, int64_t b_step, int64_t count)
{
    struct total total = {0};
    for (int64_t i = 0; i < count; i++) {
        real left = a[i * a_step], right = b[i * b_step];
        add_edge(left, bounds(right));
        add_edge(right, bounds(left));
        add_term(&total, product(bounds(left), bounds(right)));
    }
    return sum_of_terms(total);
}
