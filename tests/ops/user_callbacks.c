/* Users' ops from kernels and callbacks. */
#include "support/diagnoses.h"
#include "support/harness.h"
#include "support/network.h"

/* Its own names are those of our kernels' helpers, which it must not see. */
static const char source[] =
    "typedef float vec;\n"
    "enum { LOCAL_SIZE, SPAN, FOR_CPU, DEVICE_WIDTH, CL_LIB_ELEMENT_H };\n"
    "vec load(CLAMP_TENSOR(t), int i) { return CLAMP_PRESENT(t) ? CLAMP_LOAD(t, i) : 1; }\n"
    "kernel void running(CLAMP_TENSOR(y), CLAMP_TENSOR(x), CLAMP_TENSOR(keep), int n, float gain,\n"
    "                    int backward) {\n"
    "    float sum = 0;\n"
    "    for (int k = 0; k < n; k++) {\n"
    "        int i = get_global_id(0) * n + (backward ? n - 1 - k : k);\n"
    "        sum += CLAMP_LOAD(x, i) * (backward ? 1 : load(CLAMP_PASS(keep), i));\n"
    "        CLAMP_STORE(y, i, gain * sum * (backward ? load(CLAMP_PASS(keep), i) : 1));\n"
    "    }\n"
    "}\n"
    "kernel __attribute__((reqd_work_group_size(4, 1, 1)))\n"
    "void swap(CLAMP_TENSOR(y), int2 add) {\n"
    "    local int ids[4];\n"
    "    ids[get_local_id(0)] = get_global_id(0);\n"
    "    barrier(CLK_LOCAL_MEM_FENCE);\n"
    "    CLAMP_ELEMENTS(y, int)[get_global_id(0)] = ids[3 - get_local_id(0)] + add.y;\n"
    "}\n";

static clamp_tensor *running_sums(clamp_op_call *call, const clamp_tensor *x, clamp_dtype dtype)
{
    clamp_tensor *y = clamp_empty(call->ctx, dtype, clamp_tensor_shape(x));
    int64_t n = clamp_tensor_size(x, -1);
    CLAMP_OP_LAUNCH(call, "running", n ? clamp_tensor_count(x) / n : 0, 0, clamp_arg_tensor(y),
                    clamp_arg_tensor(x), clamp_arg_tensor(call->inputs[1]), clamp_arg_int(n),
                    clamp_arg_float(call->constants[0]), clamp_arg_int(call->output_grad != NULL));
    return y;
}

static void cumsum_forward(clamp_op_call *call)
{
    call->output = running_sums(call, call->inputs[0], call->dtype);
}

static void cumsum_backward(clamp_op_call *call)
{
    call->grads[0] = running_sums(call, call->output_grad, CLAMP_F32);
}

/* constants[0] * the running sum of x * keep. */
static clamp_tensor *cumsum(clamp_tensor *x, clamp_tensor *keep, double gain)
{
    static clamp_op *op;
    if (!op)
        op = clamp_op_new(
            ctx, "cumsum",
            CLAMP_OP_OPTS(.source = source,
                          .inputs = {{"x"}, {"keep", CLAMP_INPUT_U8 | CLAMP_INPUT_OPTIONAL}},
                          .forward = cumsum_forward, .backward = cumsum_backward));
    return clamp_op_apply(op, CLAMP_OP_ARGS(.inputs = {x, keep}, .constants = {gain}));
}

static clamp_tensor *run_cumsum(clamp_tensor **in, const void *args)
{
    (void)args;
    return cumsum(in[0], in[1], 2);
}

static struct array cumsum_reference(const struct array *in, const void *args)
{
    (void)args;
    struct array out = array_new(in->rank, in->dims);
    for (int64_t i = 0; i < out.count; i++)
        out.data[i] =
            r_add(i % out.dims[1] ? out.data[i - 1] : r_constant(0),
                  r_mul(in[0].data[i], r_constant(in[1].data ? 2 * in[1].data[i].value : 2)));
    return out;
}

TEST(values_and_gradients_in_every_type)
{
    CHECK_OP("cumsum", run_cumsum, cumsum_reference, NULL, {VAR_IN(0, 1, 67, 3)});
    CHECK_OP("cumsum", run_cumsum, cumsum_reference, NULL, {VAR_IN(0, 1, 2, 5), MASK_OF(2, 5)});
    CHECK_OP("cumsum", run_cumsum, cumsum_reference, NULL, {VAR(0, 5)});
}

static clamp_tensor *summed_loss(void *model)
{
    clamp_tensor *w = clamp_cast(clamp_model_get(model, "w"), CLAMP_F16);
    clamp_scope_begin(ctx, "head");
    clamp_tensor *sums = clamp_scope_end(ctx, cumsum(w, NULL, 40000));
    return clamp_mean(clamp_log(sums), CLAMP_ALL_AXES, false);
}

LARGE_TEST(an_overflow_in_it_is_audited_named_and_healed)
{
    clamp_model *model = model_of(VECTOR(CLAMP_F32, 1, 1));
    const clamp_audit *audit = clamp_audit_run(model, summed_loss, model, NULL);
    CHECK(audit && audit->finding_count > 0 && !strcmp(audit->findings[0]->where, "head/cumsum#0"));

    struct heard heard = {0};
    clamp_trainer *trainer =
        clamp_trainer_new(clamp_sgd_new(model, CLAMP_SGD_OPTS(.lr = 1)),
                          CLAMP_TRAINER_OPTS(.on_diagnosis = hear, .user = &heard));
    clamp_trainer_step(trainer, summed_loss, model);
    CHECK_HEARD(&heard, CLAMP_CAUSE_FORWARD_OVERFLOW, "head/cumsum#0", "8.0e4");
    CHECK(strcmp(take_pins(), "head/cumsum#0 ") == 0);
    CHECK_VALUES(clamp_model_get(model, "w"), 1e-3, 0.25, 0.75);
}

/* An op whose callbacks each test chooses. */
static struct {
    clamp_op_fn *forward, *backward;
    clamp_tensor *scratch;
} script;

static void scripted(clamp_op_call *call)
{
    CHECK(call->user == &script && call->settings_size == sizeof(int));
    CHECK_EQ(*(const int *)call->settings, 7);
    (call->output_grad ? script.backward : script.forward)(call);
}

static clamp_tensor *play(clamp_op_fn *forward, clamp_op_fn *backward, clamp_tensor *x)
{
    static clamp_op *op;
    if (!op)
        op = clamp_op_new(ctx, "scripted",
                          CLAMP_OP_OPTS(.source = source, .inputs = {{"x"}}, .forward = scripted,
                                        .backward = scripted, .user = &script));
    script.forward = forward;
    script.backward = backward;
    int seven = 7;
    return clamp_op_apply(
        op, CLAMP_OP_ARGS(.inputs = {x}, .settings = &seven, .settings_size = sizeof seven));
}

/* x^2 / 1000 from other ops. The square would overflow fp16. */
static void composed_forward(clamp_op_call *call)
{
    call->saved[0] = clamp_div_scalar(call->inputs[0], 500);
    call->output = clamp_div_scalar(clamp_mul(call->inputs[0], call->inputs[0]), 1000);
}

static void composed_backward(clamp_op_call *call)
{
    CHECK(call->wants_grad[0] && !call->wants_grad[1]);
    CHECK_VALUES(call->output, 0, 1000);
    call->grads[0] = clamp_mul(call->output_grad, call->saved[0]);
}

static void count_anomaly(void *count, const clamp_diagnosis *diagnosis)
{
    *(int *)count +=
        strncmp(diagnosis->site, "scripted#", 9) == 0 && !strchr(diagnosis->site, '/') ? 1 : 100;
}

TEST(other_ops_inside_it_compute_in_fp32_and_count_as_one)
{
    clamp_tensor *x = clamp_set_requires_grad(VECTOR(CLAMP_F16, 1000), true);
    clamp_tensor *y = play(composed_forward, composed_backward, x);
    CHECK_EQ(clamp_tensor_dtype(y), CLAMP_F16);
    clamp_backward(y);
    CHECK_VALUES(clamp_grad(x), 0, 2);

    int anomalies = 0;
    clamp_anomaly_begin(ctx, CLAMP_ANOMALY_OPTS(.on_anomaly = count_anomaly, .user = &anomalies));
    play(composed_forward, NULL, VECTOR(CLAMP_F32, 1e30));
    clamp_anomaly_end(ctx);
    CHECK_EQ(anomalies, 1);
}

static void reusing(clamp_op_call *call)
{
    clamp_tensor_assign(script.scratch, call->inputs[0]);
    call->output = script.scratch;
}

TEST(a_result_that_the_callback_reuses_is_copied)
{
    script.scratch = VECTOR(CLAMP_F32, 0);
    clamp_tensor *first = play(reusing, NULL, clamp_set_requires_grad(VECTOR(CLAMP_F32, 1), true));
    CHECK_VALUES(play(reusing, NULL, VECTOR(CLAMP_F32, 2)), 0, 2);
    CHECK_VALUES(first, 0, 1);
    CHECK(!clamp_requires_grad(script.scratch));
}

static void in_groups(clamp_op_call *call)
{
    const int32_t add[2] = {0, 10};
    call->output = clamp_slice(clamp_empty(call->ctx, CLAMP_I32, CLAMP_DIMS(9)), 0, 1, 9, 1);
    CLAMP_OP_LAUNCH(call, "swap", 8, 4, clamp_arg_tensor(call->output),
                    clamp_arg_bytes(add, sizeof add));
}

TEST(groups_share_local_memory)
{
    CHECK_VALUES(play(in_groups, NULL, VECTOR(CLAMP_F32, 0)), 0, 13, 12, 11, 10, 17, 16, 15, 14);
}

static void idle(clamp_op_call *call)
{
    (void)call;
}

static void misshapen(clamp_op_call *call)
{
    call->grads[0] = clamp_zeros(call->ctx, CLAMP_F32, CLAMP_DIMS(3));
}

static void refusing(clamp_op_call *call)
{
    clamp_op_fail(call, "100%s is too much");
}

TEST(a_callback_that_fails_or_gives_too_little_is_named)
{
    clamp_tensor *x = clamp_set_requires_grad(VECTOR(CLAMP_F16, 1000), true);
    play(refusing, NULL, x);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "scripted#", "100%s is too much (x: fp16 [1])");
    play(idle, NULL, x);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "set no output");
    clamp_backward(play(composed_forward, idle, x));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "set no gradient for x");
    clamp_backward(play(composed_forward, misshapen, x));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "gave fp32 [3] as the gradient of x");
}

static void calling_backward(clamp_op_call *call)
{
    clamp_backward(script.scratch);
    call->output = call->grads[0] = call->inputs[0];
}

TEST(a_callback_may_not_call_backward)
{
    clamp_tensor *x = clamp_set_requires_grad(VECTOR(CLAMP_F16, 1000), true);
    script.scratch = clamp_mul_scalar(x, 2);
    play(calling_backward, NULL, x);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "scripted#", "callback");
    script.scratch = clamp_mul_scalar(x, 1);
    clamp_backward(play(composed_forward, calling_backward, script.scratch));
    CHECK_ERROR(CLAMP_ERROR_ORDER, "scripted#", "callback");
}

static void careless(clamp_op_call *call)
{
    clamp_scope_begin(ctx, "left_open");
    clamp_autocast_begin_off(ctx);
    clamp_no_grad_begin(ctx);
    call->output = clamp_neg(call->inputs[0]);
    clamp_release(&call->inputs[0]);
}

TEST(what_a_callback_leaves_open_or_releases_stays_inside_it)
{
    clamp_tensor *x = clamp_set_requires_grad(VECTOR(CLAMP_F16, 3), true);
    clamp_scope_begin(ctx, "around");
    clamp_policy_set_site(ctx, "around/add#1", CLAMP_RULE_FLOAT);
    CHECK_EQ(clamp_tensor_dtype(clamp_add(x, x)), CLAMP_F16);
    CHECK_VALUES(play(careless, NULL, x), 0, -3);
    clamp_tensor *second = clamp_add(x, x);
    CHECK(clamp_tensor_dtype(second) == CLAMP_F32 && clamp_requires_grad(second));
    clamp_policy_set_site(ctx, "around/add#1", CLAMP_RULE_DEFAULT);
    clamp_scope_end(ctx, NULL);
}

static void launching_wrongly(clamp_op_call *call)
{
    clamp_tensor *square = clamp_zeros(ctx, CLAMP_I32, CLAMP_DIMS(2, 2));
    const clamp_arg y = clamp_arg_tensor(square), one = clamp_arg_int(1);
    const clamp_arg pair = clamp_arg_bytes((const int32_t[]){0, 0}, 8);
    CLAMP_OP_LAUNCH(call, "runing", 1, 0, y);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "no kernel \"runing\"");
    CLAMP_OP_LAUNCH(call, "running", 1, 0, y, y, y, one, one, one);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "`float gain` as argument 4, but was given an int");
    CLAMP_OP_LAUNCH(call, "running", 1, 0, y, pair);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "x_buffer", "was given bytes");
    CLAMP_OP_LAUNCH(call, "swap", 4, 4, y);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "takes more than the 1");
    CLAMP_OP_LAUNCH(call, "swap", 4, 4, y, pair, one);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "takes fewer than the 3");
    CLAMP_OP_LAUNCH(call, "swap", 3, 4, y, pair);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "whole groups");
    CLAMP_OP_LAUNCH(call, "swap", 4, 0, y, pair);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "requires groups of 4");
    CLAMP_OP_LAUNCH(call, "swap", 4, 4, clamp_arg_tensor(clamp_transpose(square, 0, 1)), pair);
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "clamp_contiguous");
    call->output = square;
}

LARGE_TEST(a_wrong_launch_is_named_and_runs_nothing)
{
    CHECK_VALUES(play(launching_wrongly, NULL, VECTOR(CLAMP_F32, 0)), 0, 0, 0, 0, 0);
}

LARGE_TEST(a_wrong_definition_is_named_and_leaves_its_name_free)
{
    CHECK(!clamp_op_new(ctx, "bad",
                        CLAMP_OP_OPTS(.source = "\nkernel void k(void) { nonesuch; }",
                                      .inputs = {{"x"}}, .forward = idle, .backward = idle)));
    CHECK_ERROR(CLAMP_ERROR_KERNEL, "op bad", "source:2", "nonesuch");
    clamp_op_new(ctx, "bad", CLAMP_OP_OPTS(.inputs = {{"x"}}, .forward = idle));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "needs a backward callback");
    clamp_op_new(ctx, "bad", CLAMP_OP_OPTS(.forward = idle));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "a named input");
    CHECK(clamp_op_new(ctx, "bad",
                       CLAMP_OP_OPTS(.inputs = {{"x", CLAMP_INPUT_NO_GRAD}}, .forward = idle)));
}
