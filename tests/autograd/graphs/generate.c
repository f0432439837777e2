/* Graphs from seeds. An op is tried at random, and kept if its values and slopes are moderate. */
#include "graph.h"

enum { MAX_OPS = 14, MAX_VALUE = 64, MAX_SLOPE = 400 };

int64_t random_below(struct graph *graph, int64_t limit)
{
    return (int64_t)random_between(&graph->random, 0, (double)limit);
}

int64_t random_size(struct graph *graph)
{
    return random_below(graph, 6) == 0 ? 1 : graph->sizes[random_below(graph, 3)];
}

static bool allocate(struct array *shape)
{
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        count *= shape->dims[axis];
    if (count > MAX_ELEMENTS || shape->rank > MAX_AXES)
        return false;
    *shape = array_new(shape->rank, shape->dims);
    return true;
}

/* NULL if it would be too large. */
static struct vertex *add_leaf(struct graph *graph, struct array shape)
{
    if (!allocate(&shape))
        return NULL;
    struct vertex *v = &graph->vertices[graph->count++];
    int64_t role = random_below(graph, 10), type = random_below(graph, 8);
    *v = (struct vertex){.values = shape, .leaf = role <= CONSTANT ? role : TRAINED};
    v->dtype = type < 3 ? graph->precision : CLAMP_F32;
    double low = random_below(graph, 3) ? -2 : 0.25;
    for (int i = 0; i < shape.count; i++)
        shape.data[i].value = round_to_dtype(random_between(&graph->random, low, 2), v->dtype);
    reference_adopt(v, NULL, false);
    return v;
}

void add_operand(struct graph *graph, struct vertex *v, struct array shape)
{
    struct vertex *found = NULL;
    for (struct vertex *old = graph->vertices; old < graph->vertices + graph->count; old++)
        if (old->values.rank == shape.rank &&
            memcmp(old->values.dims, shape.dims, (size_t)shape.rank * sizeof *shape.dims) == 0 &&
            random_below(graph, found ? 2 : 5) > 0)
            found = old;
    v->in[v->in_count++] = found ? found : add_leaf(graph, shape);
}

static bool try_op(struct graph *graph, struct vertex *v)
{
    v->kind = &kinds[random_below(graph, kind_count)];
    v->in[v->in_count++] =
        &graph->vertices[random_below(graph, 3) ? graph->count - 1
                                                : random_below(graph, graph->count)];
    struct array first = v->in[0]->values;
    v->values = first;
    v->axis = (int)random_below(graph, first.rank);
    v->args = v->kind->own ? v->kind->own : elementwise_named(v->kind->name);
    bool planned = !v->kind->plan || v->kind->plan(graph, v);
    for (int i = 0; i < v->in_count; i++)
        planned &= v->in[i] != NULL;
    if (!planned || !allocate(&v->values))
        return false;

    uint32_t start = r_mark();
    v->dtype = reference_dtype(graph, v);
    const real *elements = reference_forward(v);
    bool moderate = r_slopes_within(start, MAX_SLOPE);
    for (int i = 0; i < v->values.count; i++) {
        v->values.data[i].value = round_to_dtype(elements[i].value, v->dtype);
        moderate &= fabs(elements[i].value) <= MAX_VALUE && isfinite(elements[i].error);
    }
    reference_adopt(v, elements, false);
    return moderate;
}

static void add_op(struct graph *graph)
{
    for (;;) {
        int count = graph->count;
        uint32_t start = r_mark();
        struct vertex v = {0};
        if (try_op(graph, &v)) {
            graph->vertices[graph->count++] = v;
            return;
        }
        graph->count = count;
        r_rewind(start);
    }
}

static bool is_used_after(const struct graph *graph, const struct vertex *v,
                          const struct vertex *last)
{
    for (const struct vertex *user = last + 1; user < graph->vertices + graph->count; user++)
        for (int i = 0; i < user->in_count; i++)
            if (user->in[i] == v)
                return true;
    return false;
}

static bool is_root(const struct graph *graph, const struct vertex *v)
{
    for (int i = 0; i < graph->root_count; i++)
        if (graph->roots[i] == v)
            return true;
    return false;
}

/* The loose ends, and now and then any vertex, which may be a leaf or a root already. */
static void choose_roots(struct graph *graph)
{
    if (random_below(graph, 3) == 0)
        graph->roots[graph->root_count++] = &graph->vertices[random_below(graph, graph->count)];
    for (const struct vertex *v = graph->vertices + graph->count; v-- > graph->vertices;)
        if (v->kind && !is_used_after(graph, v, v) && graph->root_count < MAX_PASSES)
            graph->roots[graph->root_count++] = v;
}

/* Among the vertices from `begin` to `last`. They may nest. */
static void choose_recomputed(struct graph *graph, struct vertex *begin, struct vertex *last)
{
    for (; last >= begin; last--) {
        if (!last->kind || random_below(graph, 5) > 0)
            continue;
        struct vertex *first = last;
        for (struct vertex *v = last - 1; v >= begin && random_below(graph, 6) > 0; v--) {
            if (v->kind && (is_root(graph, v) || is_used_after(graph, v, last)))
                break;
            first = v->kind ? v : first;
        }
        first->recomputed_until = last;
        choose_recomputed(graph, first + 1, last);
        last = first;
    }
}

void graph_generate(struct graph *graph, uint64_t seed)
{
    /* Around the widths of both shapes' vectors, and of CLBlast's tiles. */
    static const int64_t sizes[] = {2, 2, 2, 3, 3, 3, 3, 4, 4, 5, 5, 7, 8, 9, 16, 17, 33};
    *graph = (struct graph){.seed = seed, .random = seed};
    graph->precision = (clamp_dtype)random_below(graph, CLAMP_BF16 + 1);
    graph->level = (clamp_level)(CLAMP_O1 + random_below(graph, 3));
    graph->autocast = graph->precision != CLAMP_F32 && random_below(graph, 4) > 0;
    for (size_t i = 0; i < COUNT_OF(graph->sizes); i++)
        graph->sizes[i] = random_below(graph, 30) ? sizes[random_below(graph, COUNT_OF(sizes))] : 0;

    r_rewind(0);
    struct array shape;
    do {
        shape = (struct array){.rank = 1 + (int)random_below(graph, MAX_AXES)};
        for (int axis = 0; axis < shape.rank; axis++)
            shape.dims[axis] = random_size(graph);
    } while (!add_leaf(graph, shape));
    for (int64_t ops = 3 + random_below(graph, MAX_OPS - 2); ops > 0; ops--)
        add_op(graph);
    choose_roots(graph);
    choose_recomputed(graph, graph->vertices + 1, graph->vertices + graph->count - 1);
}

static void print_vertex(const struct graph *graph, const struct vertex *v)
{
    static const char *const leaves[] = {"leaf", "frozen leaf", "constant"};
    printf("  v%td: %s [", v - graph->vertices, clamp_dtype_name(v->dtype));
    for (int axis = 0; axis < v->values.rank; axis++)
        printf("%s%lld", axis ? ", " : "", (long long)v->values.dims[axis]);
    printf("] = %s", v->kind ? v->kind->name : leaves[v->leaf]);
    for (int i = 0; i < v->in_count; i++)
        printf(" v%td", v->in[i] - graph->vertices);
    if (v->kind && v->kind->plan)
        printf(", axis %d, settings %lld %lld %lld", v->axis, (long long)v->settings[0],
               (long long)v->settings[1], (long long)v->settings[2]);
    if (v->recomputed_until)
        printf(", recomputed up to v%td", v->recomputed_until - graph->vertices);
    printf("\n");
}

void graph_print(const struct graph *graph)
{
    printf("\nCLAMP_TEST_SEEDS=%llu runs this graph again, ", (unsigned long long)graph->seed);
    if (graph->autocast)
        printf("in %s at O%d:\n", clamp_dtype_name(graph->precision), graph->level);
    else
        printf("with no autocast:\n");
    for (int i = 0; i < graph->count; i++)
        print_vertex(graph, &graph->vertices[i]);
    for (int i = 0; i < graph->root_count; i++)
        printf("  backward from v%td\n", graph->roots[i] - graph->vertices);
}
