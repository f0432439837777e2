/* Random graphs of ops against a double-precision reference, with no tolerance to choose.
 *
 * Each result must be what its operands, as the device stored them, give in fp32 with one rounding.
 * Gradients are taken at those same values, so kinks and ties fall alike, and may be off only by
 * what their own roundings can add up to along the graph.
 *
 * CLAMP_TEST_SEEDS=N runs one graph, and CLAMP_TEST_SEEDS=FIRST-LAST many. */
#include "graphs/graph.h"

enum { DEFAULT_SEEDS = 600, MAX_FAILURES = 3 };

struct run;

struct stretch {
    struct run *run;
    int first, last;
    int inputs[MAX_VERTICES * MAX_OPERANDS], input_count; /* its operands from outside */
};

struct run {
    struct graph graph;
    bool failed, seen[MAX_VERTICES];
    clamp_tensor *tensors[MAX_VERTICES];
    struct stretch stretches[MAX_VERTICES];
    struct bounded grads[MAX_VERTICES][MAX_ELEMENTS];
};

/* Of the gradients that are not zero, by precision: a bound that is loose proves nothing. */
static struct {
    int64_t all, tight;
} bounds[CLAMP_BF16 + 1];

#define REQUIRE(run, condition, ...)                                                               \
    ((run)->failed = (run)->failed || !CHECKF(condition, __VA_ARGS__))

static void check_unchanged(struct run *run, const clamp_tensor *tensor, const double *before,
                            const char *what, int i)
{
    double *now = values_of(tensor);
    REQUIRE(run, memcmp(now, before, (size_t)clamp_tensor_count(tensor) * sizeof *now) == 0,
            "seed %llu: %s v%d has changed", (unsigned long long)run->graph.seed, what, i);
    free(now);
}

/* The device's values take the place of the reference's. */
static void observe(struct run *run, int i, const clamp_tensor *tensor)
{
    struct vertex *v = &run->graph.vertices[i];
    REQUIRE(run, clamp_ok(ctx), "%s", clamp_error_message(ctx));
    REQUIRE(run,
            clamp_tensor_dtype(tensor) == v->dtype &&
                array_has_shape(&v->values, clamp_tensor_shape(tensor)),
            "seed %llu: v%d, which is %s, has the wrong type or shape",
            (unsigned long long)run->graph.seed, i, clamp_dtype_name(clamp_tensor_dtype(tensor)));
    if (run->failed)
        return;
    if (run->seen[i]) {
        check_unchanged(run, tensor, array_values(&v->values), "when recomputed,", i);
    } else {
        double *values = values_of(tensor);
        for (int k = 0; k < v->values.count; k++)
            v->values.data[k].value = values[k];
        free(values);
    }
    run->seen[i] = true;
}

static clamp_tensor *recompute(struct run *run, int first, clamp_tensor **tensors);

/* The ops from `first` to `last`. If they are a stretch, `inside` says so. */
static void run_ops(struct run *run, int first, int last, bool inside, clamp_tensor **tensors)
{
    const struct vertex *vertices = run->graph.vertices;
    for (int i = first; i <= last; i++) {
        const struct vertex *v = &vertices[i];
        if (v->recomputed_until && !(inside && i == first)) {
            clamp_tensor *result = recompute(run, i, tensors);
            i = (int)(v->recomputed_until - vertices);
            tensors[i] = result;
        } else if (v->kind) {
            clamp_tensor *in[MAX_OPERANDS + 1] = {0};
            for (int k = 0; k < v->in_count; k++)
                in[k] = tensors[v->in[k] - vertices];
            tensors[i] = v->kind->run(in, v->args);
            observe(run, i, tensors[i]);
        }
    }
}

static clamp_tensor *run_stretch(void *user, clamp_tensor *const *inputs)
{
    const struct stretch *stretch = user;
    clamp_tensor *tensors[MAX_VERTICES] = {0};
    for (int k = 0; k < stretch->input_count; k++)
        tensors[stretch->inputs[k]] = inputs[k];
    run_ops(stretch->run, stretch->first, stretch->last, true, tensors);
    return tensors[stretch->last];
}

static clamp_tensor *recompute(struct run *run, int first, clamp_tensor **tensors)
{
    const struct vertex *vertices = run->graph.vertices, *last = vertices[first].recomputed_until;
    struct stretch *stretch = &run->stretches[first];
    *stretch = (struct stretch){run, first, (int)(last - vertices)};
    clamp_tensor *inputs[COUNT_OF(stretch->inputs)];
    for (const struct vertex *v = &vertices[first]; v <= last; v++) {
        for (int k = 0; k < v->in_count; k++) {
            int operand = (int)(v->in[k] - vertices);
            if (operand < first || !v->in[k]->kind) {
                inputs[stretch->input_count] = tensors[operand];
                stretch->inputs[stretch->input_count++] = operand;
            }
        }
    }
    return clamp_recompute(run_stretch, stretch, inputs, stretch->input_count);
}

/* Only the leaves and the roots outlive it, so the tape must hold all else that it needs. */
static void run_forward(struct run *run)
{
    const struct graph *graph = &run->graph;
    for (int i = 0; i < graph->count; i++) {
        const struct vertex *v = &graph->vertices[i];
        if (v->kind)
            continue;
        run->tensors[i] = tensor_of(v->dtype, array_shape(&v->values), array_values(&v->values));
        clamp_set_requires_grad(run->tensors[i], v->leaf != CONSTANT);
        clamp_set_requires_grad(run->tensors[i], v->leaf == TRAINED);
    }
    clamp_scope_begin(ctx, NULL);
    if (graph->autocast)
        clamp_autocast_begin(ctx, graph->precision, graph->level);
    run_ops(run, 0, graph->count - 1, false, run->tensors);
    if (graph->autocast)
        clamp_autocast_end(ctx);
    for (int i = 0; i < graph->root_count; i++)
        clamp_keep(run->tensors[graph->roots[i] - graph->vertices]);
    clamp_scope_end(ctx, NULL);
}

static void compare(struct run *run, const char *what, int i, const double *actual,
                    const struct bounded *expected)
{
    int64_t k = 0, count = run->graph.vertices[i].values.count;
    while (k < count && (!isfinite(expected[k].error) ||
                         is_close(actual[k], expected[k].value, expected[k].error)))
        k++;
    if (k < count)
        REQUIRE(run, false, "seed %llu: element %lld of %s v%d is %.9g, not %.9g within %.3g",
                (unsigned long long)run->graph.seed, (long long)k, what, i, actual[k],
                expected[k].value, expected[k].error);
}

static void check_values(struct run *run)
{
    struct graph *graph = &run->graph;
    bool ends_recompute[MAX_VERTICES] = {0};
    r_rewind(0);
    for (int i = 0; i < graph->count; i++) {
        struct vertex *v = &graph->vertices[i];
        struct bounded expected[MAX_ELEMENTS];
        const real *elements = v->kind ? reference_forward(v) : NULL;
        for (int k = 0; elements && k < v->values.count; k++)
            expected[k] =
                bounded_stored((struct bounded){elements[k].value, elements[k].error}, v->dtype);
        if (elements)
            compare(run, "the value of", i, array_values(&v->values), expected);
        if (v->recomputed_until)
            ends_recompute[v->recomputed_until - graph->vertices] = true;
        reference_adopt(v, elements, ends_recompute[i]);
    }
}

static void run_backward(struct run *run, const struct vertex *root, bool retain_graph)
{
    struct graph *graph = &run->graph;
    int index = (int)(root - graph->vertices);
    clamp_dtype dtype = random_below(graph, 2) ? root->dtype : CLAMP_F32;
    double grads[MAX_ELEMENTS];
    for (int k = 0; k < root->values.count; k++)
        grads[k] = round_to_dtype(random_between(&graph->random, -1, 1), dtype);

    clamp_tensor *given = tensor_of(dtype, array_shape(&root->values), grads);
    if (clamp_requires_grad(run->tensors[index]))
        clamp_backward_with(run->tensors[index],
                            CLAMP_BACKWARD_OPTS(.grad = given, .retain_graph = retain_graph));
    REQUIRE(run, clamp_sync(ctx), "%s", clamp_error_message(ctx));
    check_unchanged(run, given, grads, "the gradient given for", index);
    check_unchanged(run, run->tensors[index], array_values(&root->values), "in backward,", index);

    reference_backward(root, grads);
    for (int i = 0; i < graph->count; i++) {
        const struct vertex *v = &graph->vertices[i];
        for (int k = 0; !v->kind && v->leaf == TRAINED && k < v->values.count; k++)
            run->grads[i][k] = bounded_sum(run->grads[i][k], r_gradient(v->values.data[k]));
    }
}

static void check_leaf(struct run *run, int i)
{
    const struct vertex *v = &run->graph.vertices[i];
    check_unchanged(run, run->tensors[i], array_values(&v->values), "the leaf", i);
    if (v->leaf == CONSTANT)
        return;
    double *actual = values_of(clamp_grad(run->tensors[i]));
    compare(run, "the gradient of", i, actual, run->grads[i]);
    free(actual);

    static const double tight[] = {[CLAMP_F32] = 1e-4, [CLAMP_F16] = 0.02, [CLAMP_BF16] = 0.1};
    clamp_dtype precision = run->graph.precision;
    for (const struct bounded *grad = run->grads[i]; grad < run->grads[i] + v->values.count;
         grad++) {
        bounds[precision].all += grad->value != 0;
        bounds[precision].tight += grad->error < tight[precision] * fabs(grad->value);
    }
}

static bool holds_for(uint64_t seed)
{
    static struct run run;
    memset(&run, 0, sizeof run);
    const struct graph *graph = &run.graph;
    graph_generate(&run.graph, seed);
    clamp_scope_begin(ctx, NULL);
    run_forward(&run);
    if (!run.failed)
        check_values(&run);
    for (int i = 0; i < graph->root_count && !run.failed; i++)
        run_backward(&run, graph->roots[i], i + 1 < graph->root_count);
    for (int i = 0; i < graph->count && !run.failed; i++)
        if (!graph->vertices[i].kind)
            check_leaf(&run, i);

    for (int i = 0; i < graph->root_count; i++) {
        clamp_tensor *kept = run.tensors[graph->roots[i] - graph->vertices];
        clamp_release(&kept);
    }
    clamp_scope_end(ctx, NULL);
    if (run.failed)
        graph_print(graph);
    scratch_free_all();
    clamp_clear_error(ctx);
    return !run.failed;
}

TEST(random_graphs_match_the_reference)
{
    uint64_t first = 1, last = DEFAULT_SEEDS;
    char *asked = getenv("CLAMP_TEST_SEEDS");
    if (asked) {
        first = last = strtoull(asked, &asked, 10);
        if (*asked == '-')
            last = strtoull(asked + 1, NULL, 10);
    }
    int failures = 0;
    for (uint64_t seed = first; seed <= last && failures < MAX_FAILURES; seed++)
        failures += !holds_for(seed);

    for (clamp_dtype dtype = CLAMP_F32; dtype <= CLAMP_BF16 && last - first >= 500; dtype++) {
        double share = (double)bounds[dtype].tight / (double)bounds[dtype].all;
        printf("%s: %.0f%% of %lld bounds are tight; ", clamp_dtype_name(dtype), 100 * share,
               (long long)bounds[dtype].all);
        CHECK(failures > 0 || share > 0.7);
    }
}
