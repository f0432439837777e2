#include "support/test.h"

TEST(the_layer_drops_only_while_training)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_layer *layer = clamp_dropout_new(model, "drop", 0.5);
    clamp_tensor *x = clamp_full(ctx, CLAMP_F16, CLAMP_DIMS(100), 1);
    clamp_tensor *dropped = clamp_apply(layer, x);
    clamp_seed(ctx, 0);
    CHECK(same_bits(dropped, clamp_dropout(x, 0.5)) && !same_bits(dropped, x));

    clamp_model_set_training(model, false);
    CHECK(same_bits(clamp_apply(layer, x), x));
    CHECK(!clamp_dropout_new(model, "other", 1.5));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "clamp_dropout_new", "1.5");
    clamp_model_free(&model);
}

TEST(no_dropout_drops_during_evaluation)
{
    clamp_model *model = clamp_model_new(ctx);
    clamp_tensor *x = clamp_normal(ctx, CLAMP_F32, CLAMP_DIMS(1, 1, 8, 8), 0, 1);
    clamp_eval_begin(model);
    CHECK(same_bits(clamp_dropout(x, 0.5), x));
    CHECK(same_bits(clamp_attention(x, x, x, CLAMP_ATTENTION_OPTS(.dropout = 0.5)),
                    clamp_attention(x, x, x, NULL)));
    clamp_eval_end(model, NULL);
    CHECK(!same_bits(clamp_dropout(x, 0.5), x));
}
