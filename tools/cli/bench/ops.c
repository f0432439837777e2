/* Single ops, forward and backward, at the sizes that their cases give. */
#include "bench.h"
#include "cases/case.h"
#include "flags.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

struct call {
    clamp_context *ctx;
    const struct op_case *op_case;
    clamp_tensor *in[MAX_CASE_INPUTS + 1], *upstream;
};

/* As in training: what backward needs is saved. */
static double time_forward(void *work)
{
    struct call *call = work;
    clamp_scope_begin(call->ctx, NULL);
    double start = seconds_now();
    call->op_case->run(call->in, call->op_case->args);
    double seconds = seconds_until_done(call->ctx, start);
    clamp_scope_end(call->ctx, NULL);
    return seconds;
}

static double time_backward(void *work)
{
    struct call *call = work;
    clamp_scope_begin(call->ctx, NULL);
    clamp_tensor *out = call->op_case->run(call->in, call->op_case->args);
    for (clamp_tensor **input = call->in; *input; input++)
        if (clamp_requires_grad(*input))
            clamp_zero_grad(*input);
    clamp_sync(call->ctx);
    double start = seconds_now();
    clamp_backward_with(out, CLAMP_BACKWARD_OPTS(.grad = call->upstream));
    double seconds = seconds_until_done(call->ctx, start);
    clamp_scope_end(call->ctx, NULL);
    return seconds;
}

/* Also prints them, as in "4x64x56x56 64x64x3x3". */
static json_t *input_shapes(clamp_tensor *const *in)
{
    json_t *shapes = json_array();
    for (; *in; in++) {
        clamp_dims shape = clamp_tensor_shape(*in);
        json_t *dims = json_array();
        for (int axis = 0; axis < shape.count; axis++) {
            printf("%c%lld", axis ? 'x' : ' ', (long long)shape.values[axis]);
            json_array_append_new(dims, json_integer(shape.values[axis]));
        }
        json_array_append_new(shapes, dims);
    }
    return shapes;
}

struct table {
    const struct bench *bench;
    json_t *rows;
};

static void time_case_in(const struct table *table, const struct op_case *op_case,
                         clamp_dtype dtype)
{
    struct call call = {table->bench->ctx, op_case};
    make_case_inputs(call.ctx, op_case, dtype, call.in);
    clamp_tensor *out = op_case->run(call.in, op_case->args);
    call.upstream =
        clamp_uniform(call.ctx, clamp_tensor_dtype(out), clamp_tensor_shape(out), -1, 1);
    clamp_release(&out);

    double forward = median_seconds(time_forward, &call, table->bench->seconds / 2);
    double backward = median_seconds(time_backward, &call, table->bench->seconds / 2);
    if (isnan(forward) || isnan(backward))
        return;
    if (json_array_size(table->rows) == 0)
        printf("%-20s %-4s %11s %11s  %s\n", "op", "type", "forward ms", "backward ms", "inputs");
    printf("%-20s %-4s %11.3f %11.3f ", op_case->name, clamp_dtype_name(dtype), forward * 1e3,
           backward * 1e3);
    json_array_append_new(table->rows,
                          json_pack("{ss ss so so so}", "name", op_case->name, "precision",
                                    clamp_dtype_name(dtype), "inputs", input_shapes(call.in),
                                    "forward_ms", json_figure(forward * 1e3), "backward_ms",
                                    json_figure(backward * 1e3)));
    putchar('\n');
    fflush(stdout);
}

static void time_case(void *user, const struct op_case *op_case)
{
    const struct table *table = user;
    const struct bench *bench = table->bench;
    for (clamp_dtype dtype = CLAMP_F32; dtype <= CLAMP_BF16; dtype++) {
        if (!bench_takes(bench, dtype) ||
            (bench->pattern && !strstr(op_case->name, bench->pattern)))
            continue;
        clamp_scope_begin(bench->ctx, NULL);
        time_case_in(table, op_case, dtype);
        clamp_scope_end(bench->ctx, NULL);
    }
}

json_t *bench_ops(const struct bench *bench)
{
    struct table table = {bench, json_array()};
    for (const struct case_family *const *family = case_families; *family; family++)
        if ((*family)->bench)
            (*family)->bench((struct visitor){time_case, &table});
    return bench_result(bench, (struct metric){.ceiling = NAN}, table.rows);
}

struct search {
    const char *pattern;
    bool found;
    char names[1024];
};

static void look_at_case(void *user, const struct op_case *op_case)
{
    struct search *search = user;
    search->found |= strstr(op_case->name, search->pattern) != NULL;
    size_t length = strlen(search->names);
    snprintf(search->names + length, sizeof search->names - length, "%s%s", length ? ", " : "",
             op_case->name);
}

bool bench_ops_has(const char *pattern)
{
    struct search search = {pattern};
    for (const struct case_family *const *family = case_families; *family; family++)
        if ((*family)->bench)
            (*family)->bench((struct visitor){look_at_case, &search});
    if (!search.found)
        wrong_usage("bench", "no op's name has \"%.100s\". There is: %s", pattern, search.names);
    return search.found;
}
