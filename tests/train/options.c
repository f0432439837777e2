/* Option structs from older headers, and ones that do not outlive the call. */
#include "support/network.h"

/* The first `size` bytes of a struct, with that size, and after them bytes that are no setting. */
static void *cut(void *opts, size_t size)
{
    size_t whole;
    memcpy(&whole, opts, sizeof whole);
    memset((char *)opts + size, 0xff, whole - size);
    return memcpy(opts, &size, sizeof size);
}

#define BEFORE(field, type, ...) cut(&(type){__VA_ARGS__}, offsetof(type, field))

static clamp_trainer *start(struct network *net, const clamp_trainer_opts *opts)
{
    clamp_seed(ctx, 1);
    *net = network_new(ctx);
    return clamp_trainer_new(clamp_adamw_new(net->model, NULL), opts);
}

TEST(a_trainer_takes_every_older_size_and_so_does_its_scaler)
{
    struct network usual, net;
    clamp_trainer_step(start(&usual, NULL), network_loss, &usual);
    for (size_t size = sizeof size; size <= sizeof(clamp_trainer_opts); size += sizeof size) {
        clamp_scaler_opts scaler = {CLAMP_SCALER_DEFAULTS};
        clamp_trainer_opts opts = {CLAMP_TRAINER_DEFAULTS,
                                   .scaler = cut(&scaler, size % sizeof scaler + sizeof size)};
        clamp_trainer *trainer = start(&net, cut(&opts, size));
        memset(&scaler, 0xff, sizeof scaler);
        memset(&opts, 0xff, sizeof opts);
        clamp_trainer_step(trainer, network_loss, &net);
        CHECKF(same_weights(net.model, usual.model), "with %zu bytes", size);
    }
}

TEST(a_checkpoint_takes_older_options)
{
    struct network net;
    const clamp_checkpoint_opts *opts = BEFORE(
        optim, clamp_checkpoint_opts, CLAMP_CHECKPOINT_DEFAULTS, .trainer = start(&net, NULL));
    const char *path = temp_path("checkpoint");
    CHECK(clamp_checkpoint_save(ctx, path, opts) && clamp_checkpoint_load(ctx, path, opts));
}

TEST(a_size_that_would_cut_a_pointer_in_two_is_refused)
{
    struct network net;
    CHECK(!start(&net, CLAMP_TRAINER_OPTS(.size = offsetof(clamp_trainer_opts, ranks) + 2)));
    CHECK_ERROR(CLAMP_ERROR_ARGUMENT, "clamp_trainer_new", "_OPTS");
}

TEST(the_lists_in_options_are_copied_too)
{
    int64_t stride = 2;
    clamp_model *model = clamp_model_new(ctx);
    clamp_layer *conv = clamp_conv1d_new(
        model, "conv", 1, 1, CLAMP_DIMS(1),
        BEFORE(padding, clamp_conv_layer_opts, CLAMP_CONV_LAYER_DEFAULTS, .stride = {1, &stride}));
    stride = 3;
    clamp_tensor *x = VALUES(CLAMP_F32, CLAMP_DIMS(1, 1, 6), 1, 2, 3, 4, 5, 6);
    CHECK_EQ(clamp_tensor_count(clamp_apply(conv, x)), 3);

    clamp_tensor *pooled = clamp_max_pool1d(clamp_set_requires_grad(x, true), CLAMP_DIMS(2),
                                            CLAMP_MAX_POOL_OPTS(.stride = {1, &stride}));
    stride = 1;
    clamp_backward(clamp_sum(pooled, CLAMP_ALL_AXES, false));
    CHECK_VALUES(clamp_grad(x), 0, 0, 1, 0, 0, 1, 0);
}
