#include "support/network.h"

struct rig {
    clamp_scaler *scaler;
    clamp_optim *optim;
    clamp_tensor *w;
};

static struct rig rig_new(const clamp_scaler_opts *opts)
{
    clamp_model *model = model_of(VECTOR(CLAMP_F32, 0));
    return (struct rig){clamp_scaler_new(ctx, opts), clamp_sgd_new(model, CLAMP_SGD_OPTS(.lr = 1)),
                        clamp_model_get(model, "w")};
}

static void backward(const struct rig *rig, double grad, double loss)
{
    clamp_tensor *planted = loss_with_gradient(rig->w, VECTOR(CLAMP_F32, grad));
    clamp_backward(clamp_scaler_scale(rig->scaler, clamp_add_scalar(planted, loss)));
}

/* '.' is a clean step, 'O' a gradient overflow and 'L' a loss that is not finite. */
static void step(const struct rig *rig, char event)
{
    backward(rig, event == 'O' ? INFINITY : 1, event == 'L' ? NAN : 0);
    clamp_scaler_step(rig->scaler, rig->optim);
    clamp_scaler_update(rig->scaler);
}

static void check_trace(const clamp_scaler_opts *opts, const char *events, const char *expected)
{
    struct rig rig = rig_new(opts);
    char trace[128] = "";
    int clean = 0;
    for (const char *event = events; *event; event++) {
        step(&rig, *event);
        clean += *event == '.';
        snprintf(trace + strlen(trace), sizeof trace - strlen(trace), "%s%g", *trace ? " " : "",
                 clamp_scaler_get_scale(rig.scaler));
    }
    CHECKF(strcmp(trace, expected) == 0, "%s gives %s, not %s", events, trace, expected);
    CHECK_VALUES(rig.w, 0, -clean);
    CHECK_EQ(clamp_scaler_skipped(rig.scaler), (int)strlen(events) - clean);
}

TEST(traces_follow_apex_with_a_floor)
{
    const clamp_scaler_opts *opts = CLAMP_SCALER_OPTS(.init_scale = 16, .growth_interval = 3);
    check_trace(opts, ".......", "16 16 32 32 32 64 64");
    check_trace(opts, "O.O.O.", "8 8 4 4 2 2");
    check_trace(opts, "OO...O.O", "8 4 4 4 8 4 4 2");
    check_trace(opts, "OOOOOOO", "8 4 2 1 1 1 1");
    check_trace(opts, "..LL.", "16 16 16 16 32");
}

LARGE_TEST(traces_with_hysteresis_follow_megatron)
{
    const clamp_scaler_opts *opts =
        CLAMP_SCALER_OPTS(.init_scale = 16, .growth_interval = 3, .hysteresis = 2);
    check_trace(opts, ".......", "16 16 32 32 32 64 64");
    check_trace(opts, "O.O.O.", "16 16 8 8 4 4");
    check_trace(opts, "OO...O.O", "16 8 8 8 16 16 16 8");
    check_trace(opts, "OOOOOOO", "16 8 4 2 1 1 1");
}

LARGE_TEST(floors_ceilings_and_static_scales)
{
    check_trace(NULL, ".O", "65536 32768");
    check_trace(CLAMP_SCALER_OPTS(.max_scale = 8192, .growth_interval = 1), "..", "8192 8192");
    check_trace(CLAMP_SCALER_OPTS(.init_scale = 1, .min_scale = 0.25), "OOO.",
                "0.5 0.25 0.25 0.25");
    check_trace(CLAMP_SCALER_OPTS(.init_scale = 128, .dynamic = 0, .growth_interval = 1), ".O.",
                "128 128 128");

    struct rig rig = rig_new(
        CLAMP_SCALER_OPTS(.init_scale = 0x1p127, .max_scale = 0x1p127, .growth_interval = 1));
    step(&rig, '.');
    CHECK_EQ(clamp_scaler_get_scale(rig.scaler), 0x1p127);
    CHECK_EQ(clamp_scaler_skipped(rig.scaler), 0);
}

LARGE_TEST(too_many_skips_say_which_pass_is_at_fault)
{
    const char *const causes[] = {"forward pass is at fault", "backward pass is at fault"};
    for (int i = 0; i < 2; i++) {
        struct rig rig = rig_new(NULL);
        for (int skips = 0; skips < 49; skips++)
            step(&rig, "LO"[i]);
        CHECK_EQ(clamp_scaler_skipped(rig.scaler), 49);
        for (int skips = 0; skips < 10; skips++)
            step(&rig, "LO"[i]);
        CHECK_ERROR(CLAMP_ERROR_NUMERIC, "step 50:", "50 steps in a row", causes[i]);
        CHECK_VALUES(rig.w, 0, 0);
    }
}

LARGE_TEST(two_optimizers_skip_alone_and_share_the_scale)
{
    struct rig a = rig_new(CLAMP_SCALER_OPTS(.init_scale = 8)), b = rig_new(NULL);
    b.scaler = a.scaler;
    backward(&a, INFINITY, 0);
    backward(&b, 1, 0);
    clamp_scaler_step(a.scaler, a.optim);
    clamp_scaler_step(a.scaler, b.optim);
    clamp_scaler_update(a.scaler);
    CHECK_VALUES(a.w, 0, 0);
    CHECK_VALUES(b.w, 0, -1);
    CHECK_EQ(clamp_scaler_get_scale(a.scaler), 4);
}

LARGE_TEST(calls_out_of_order_are_errors)
{
    struct rig rig = rig_new(NULL);
    clamp_scaler_step(rig.scaler, rig.optim);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "no parameter has a gradient");
    clamp_scaler_update(rig.scaler);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "no clamp_scaler_step");

    backward(&rig, 3, 0);
    clamp_optim_step(rig.optim);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "w carries a loss scale");
    clamp_backward(loss_with_gradient(rig.w, VECTOR(CLAMP_F32, 1)));
    CHECK_ERROR(CLAMP_ERROR_ORDER, "different loss scales");
    clamp_scaler_step(clamp_scaler_new(ctx, NULL), rig.optim);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "another scaler");

    CHECK_VALUES(clamp_grad(rig.w), 0, 3 * 65536);
    clamp_scaler_unscale(rig.scaler, rig.optim);
    clamp_scaler_unscale(rig.scaler, rig.optim);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "already unscaled");
    backward(&rig, 3, 0);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "already unscaled or clipped");
    CHECK_VALUES(clamp_grad(rig.w), 0, 3);

    clamp_scaler_step(rig.scaler, rig.optim);
    CHECK_VALUES(rig.w, 0, -3);
    backward(&rig, 3, 0);
    clamp_scaler_step(rig.scaler, rig.optim);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "already stepped", "clamp_scaler_update");

    clamp_optim_zero_grad(rig.optim);
    clamp_scaler_update(rig.scaler);
    clamp_tensor *loss = loss_with_gradient(rig.w, VECTOR(CLAMP_F32, 1));
    clamp_backward(clamp_scaler_scale(rig.scaler, clamp_scaler_scale(rig.scaler, loss)));
    CHECK_ERROR(CLAMP_ERROR_ORDER, "twice");
    clamp_backward(loss);
    clamp_scaler_step(rig.scaler, rig.optim);
    CHECK_ERROR(CLAMP_ERROR_ORDER, "w is not scaled");
}

TEST(bad_options_are_named)
{
    CHECK(!clamp_scaler_new(ctx, CLAMP_SCALER_OPTS(.min_scale = 0)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "min_scale");
    clamp_scaler_new(ctx, CLAMP_SCALER_OPTS(.backoff_factor = 1));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "backoff_factor");
    clamp_scaler_new(ctx, CLAMP_SCALER_OPTS(.growth_factor = NAN));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "growth_factor");
}
