/* The gradient checker passes right gradients, and nothing else. */
#include "support/network.h"

struct twist {
    clamp_tensor *(*op)(clamp_tensor *x);
    clamp_tensor *factors; /* on each element's gradient */
    double shift;          /* of the result */
};

/* The op's values, with a gradient that is off by the factors. */
static clamp_tensor *twisted(void *user, clamp_tensor *const *in)
{
    const struct twist *twist = user;
    clamp_tensor *still = clamp_detach(in[0]), *x = in[0];
    if (twist->factors)
        x = clamp_add(still, clamp_mul(clamp_sub(x, still), twist->factors));
    return clamp_add_scalar(twist->op(x), twist->shift);
}

static bool passes(struct twist twist, clamp_tensor *x, const clamp_gradcheck_opts *opts)
{
    return clamp_gradcheck(twisted, &twist, (clamp_tensor *[]){clamp_set_requires_grad(x, true)}, 1,
                           opts);
}

static clamp_tensor *softmax(clamp_tensor *x)
{
    return clamp_softmax(x, -1);
}

static clamp_tensor *gram(clamp_tensor *x)
{
    return clamp_matmul(x, clamp_transpose(x, 0, 1));
}

static clamp_tensor *largest(clamp_tensor *x)
{
    return clamp_max(x, CLAMP_DIMS(1), false);
}

static clamp_tensor *variance(clamp_tensor *x)
{
    return clamp_var(x, 1, CLAMP_ALL_AXES, false);
}

static clamp_tensor *dropped(clamp_tensor *x)
{
    return clamp_dropout(x, 0.5);
}

static const struct {
    clamp_tensor *(*op)(clamp_tensor *x);
    double low, high;
} cases[] = {
    {clamp_tanh, -3, 3}, {clamp_gelu, -5, 5},   {clamp_relu, -1, 1}, {clamp_log, 1e-4, 1},
    {clamp_exp, -9, 9},  {clamp_sqrt, 0, 1e-6}, {softmax, -2, 2},    {gram, -1000, 1000},
    {largest, -1, 1},    {variance, -1, 1},     {dropped, -1, 1},
};

TEST(right_gradients_pass_and_one_percent_off_does_not)
{
    for (size_t i = 0; i < COUNT_OF(cases) * 3; i++) {
        size_t row = i % COUNT_OF(cases);
        clamp_tensor *x =
            clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(3, 7), cases[row].low, cases[row].high);
        CHECKF(passes((struct twist){cases[row].op}, x, NULL), "case %zu: %s", row,
               clamp_error_message(ctx));
        clamp_clear_error(ctx);
        CHECKF(!passes((struct twist){cases[row].op, VECTOR(CLAMP_F32, 1.01)}, x, NULL), "case %zu",
               row);
        CHECK_ERROR(CLAMP_ERROR_NUMERIC, "finite differences give");
    }
}

TEST(kinks_zeros_masks_and_the_edge_of_a_domain_raise_no_alarm)
{
    CHECK(passes((struct twist){clamp_relu}, VECTOR(CLAMP_F16, 0, 1e-4, -1e-4, 1, 2, -1, 3), NULL));
    CHECK(passes((struct twist){clamp_tanh}, VECTOR(CLAMP_F32, 0, 0, 0), NULL));
    CHECK(passes((struct twist){clamp_log}, VECTOR(CLAMP_F32, 1e-4, 1, 2), NULL));
    CHECK(passes((struct twist){softmax}, VECTOR(CLAMP_F32, -INFINITY, 1, 2), NULL));
}

TEST(a_step_out_of_the_domain_is_no_anomaly)
{
    clamp_anomaly_begin(ctx, CLAMP_ANOMALY_OPTS(.stop = 1));
    CHECK(passes((struct twist){clamp_log}, VECTOR(CLAMP_F32, 1e-4, 1, 2), NULL));
    clamp_log(VECTOR(CLAMP_F32, -1));
    CHECK_ERROR(CLAMP_ERROR_NUMERIC, "log#");
    clamp_anomaly_end(ctx);
}

/* The largest result is too near 1 to move, though the others do. */
TEST(a_saturated_softmax_raises_no_alarm)
{
    for (int i = 0; i < 200; i++) {
        clamp_seed(ctx, (uint64_t)i);
        passes((struct twist){softmax}, VECTOR(CLAMP_F32, 4, 18), NULL);
        CHECKF(!strstr(clamp_error_message(ctx), "backward gives"), "%s", clamp_error_message(ctx));
        clamp_clear_error(ctx);
    }
}

TEST(the_wrong_element_is_named)
{
    passes((struct twist){clamp_exp, VECTOR(CLAMP_F32, 1, 1, 2, 1)}, VECTOR(CLAMP_F32, 1, 2, 0, 1),
           NULL);
    CHECK_ERROR(CLAMP_ERROR_NUMERIC, "element 2 of input 0, which is 0");
    passes((struct twist){clamp_exp, VECTOR(CLAMP_F32, 0)}, VECTOR(CLAMP_F32, 1, 2), NULL);
    CHECK_ERROR(CLAMP_ERROR_NUMERIC, "backward gives");
    passes((struct twist){clamp_sqrt}, VECTOR(CLAMP_F32, 1, 0, 2), NULL);
    CHECK_ERROR(CLAMP_ERROR_NUMERIC, "element 1", "inf");
}

TEST(sampling_misses_no_column)
{
    for (int column = 0; column < 4; column++) {
        double factors[4] = {1, 1, 1, 1};
        factors[column] = -1;
        passes((struct twist){clamp_tanh, tensor_of(CLAMP_F32, CLAMP_DIMS(4), factors)},
               clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(32, 4), -1, 1),
               CLAMP_GRADCHECK_OPTS(.max_elements = 32));
        CHECK_ERROR(CLAMP_ERROR_NUMERIC, "finite differences give");
    }
}

TEST(nothing_passes_for_want_of_evidence)
{
    clamp_tensor *x = VECTOR(CLAMP_F32, 1, 2, 3);
    CHECK(!passes((struct twist){clamp_abs, .shift = 1e5}, x, NULL));
    CHECK_ERROR(CLAMP_ERROR_NUMERIC, "say too little");
    CHECK(!passes((struct twist){clamp_log}, VECTOR(CLAMP_F32, -1, -2), NULL));
    CHECK_ERROR(CLAMP_ERROR_NUMERIC, "say too little");
    CHECK(!clamp_gradcheck(twisted, &(struct twist){clamp_exp}, (clamp_tensor *[]){clamp_detach(x)},
                           1, NULL));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "no input requires a gradient");
}

static clamp_tensor *through_layers(void *user, clamp_tensor *const *in)
{
    clamp_layer **layers = user;
    return clamp_dropout(clamp_apply(layers[1], clamp_apply(layers[0], in[0])), 0.25);
}

TEST(it_leaves_no_trace)
{
    struct network net = network_new(ctx);
    clamp_layer *layers[] = {net.fc1, clamp_batch_norm_new(net.model, "norm", 20, NULL)};
    clamp_model_set_precision(net.model, CLAMP_F16, CLAMP_O2);
    clamp_tensor *x = clamp_set_requires_grad(net.x, true);
    clamp_seed(ctx, 5);
    clamp_autocast_begin(ctx, CLAMP_F16, CLAMP_O2);
    CHECK(clamp_gradcheck(through_layers, layers, &x, 1, CLAMP_GRADCHECK_OPTS(.max_elements = 16)));
    clamp_autocast_end(ctx);

    clamp_tensor *after = clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(4), 0, 1);
    clamp_seed(ctx, 5);
    CHECK(same_bits(after, clamp_uniform(ctx, CLAMP_F32, CLAMP_DIMS(4), 0, 1)));
    clamp_tensor *untouched[] = {clamp_grad(x),
                                 clamp_grad(clamp_model_get(net.model, "fc1.weight")),
                                 clamp_model_get(net.model, "norm.running_mean")};
    for (size_t i = 0; i < COUNT_OF(untouched); i++)
        CHECK_VALUES(clamp_norm(untouched[i], 1, CLAMP_ALL_AXES, false), 0, 0);
}

static clamp_tensor *first_only(void *user, clamp_tensor *const *in)
{
    (void)user;
    return clamp_tanh(in[0]);
}

/* As when a layer's weight is given, and the function uses the layer. */
TEST(an_input_that_the_function_ignores_does_not_pass)
{
    clamp_tensor *inputs[] = {clamp_set_requires_grad(VECTOR(CLAMP_F32, 1), true),
                              clamp_set_requires_grad(VECTOR(CLAMP_F32, 2), true)};
    CHECK(!clamp_gradcheck(first_only, NULL, inputs, 2, NULL));
    CHECK_ERROR(CLAMP_ERROR_NUMERIC, "does not depend on input 1");
}

TEST(a_forward_pass_keeps_its_count_of_sites)
{
    clamp_tensor *x = VECTOR(CLAMP_F16, 1);
    clamp_scope_begin(ctx, "around");
    clamp_policy_set_site(ctx, "around/add#1", CLAMP_RULE_FLOAT);
    CHECK_EQ(clamp_tensor_dtype(clamp_add(x, x)), CLAMP_F16);
    CHECK(passes((struct twist){clamp_tanh}, x, NULL));
    CHECK_EQ(clamp_tensor_dtype(clamp_add(x, x)), CLAMP_F32);
    clamp_policy_set_site(ctx, "around/add#1", CLAMP_RULE_DEFAULT);
    clamp_scope_end(ctx, NULL);
}

TEST(differences_that_round_away_neither_blame_nor_pass)
{
    clamp_tensor *x = VECTOR(CLAMP_F32, 1, 2, 3);
    CHECK(!passes((struct twist){clamp_abs, .shift = 1e8}, x, NULL));
    CHECK_ERROR(CLAMP_ERROR_NUMERIC, "say too little");
    CHECK(!passes((struct twist){clamp_abs, VECTOR(CLAMP_F32, 0), 1e8}, x, NULL));
    CHECK_ERROR(CLAMP_ERROR_NUMERIC, "say too little");
}
