/* What the members of a crew train. */
#include "support/crew.h"

enum { FEATURES = 12, HIDDEN = 20, CLASSES = 3, EXAMPLES = 16 };

void member_build(struct member *member)
{
    clamp_context *own = member->ctx;
    clamp_seed(own, 7 + (uint64_t)member->rank);
    clamp_model *model = member->model = clamp_model_new(own);
    member->fc1 = clamp_linear_new(model, "fc1", FEATURES, HIDDEN, NULL);
    clamp_model_add_parameter(model, "spare", clamp_full(own, CLAMP_F32, CLAMP_DIMS(HIDDEN), 0.5));
    clamp_model_add_buffer(
        model, "mask", clamp_from_host(own, CLAMP_F32, CLAMP_DIMS(2), (float[]){0.1f, -INFINITY}));
    if (member->plan->has_side_effects)
        member->norm = clamp_batch_norm_new(model, "norm", HIDDEN, NULL);
    member->fc2 = clamp_linear_new(model, "fc2", HIDDEN, CLASSES, NULL);
    member->batch.name = "batch";
}

/* SGD, as Adam would hide a gradient of the wrong size. */
void member_start(struct member *member)
{
    clamp_trainer_opts opts = member->plan->opts;
    opts.ranks = member->ranks;
    member->optim = clamp_sgd_new(
        member->model,
        CLAMP_SGD_OPTS(.lr = 0.1, .momentum = 0.5, .weight_decay = 0.01, .stochastic_rounding = 1));
    member->trainer = clamp_trainer_new(member->optim, &opts);
}

static clamp_tensor *last_layer(void *user, clamp_tensor *const *inputs)
{
    return clamp_apply(((const struct member *)user)->fc2, inputs[0]);
}

static clamp_tensor *member_loss(void *user)
{
    struct member *member = user;
    member->calls++;
    clamp_tensor *h = clamp_apply(member->fc1, member->x);
    if (member->norm) {
        h = clamp_dropout(clamp_apply(member->norm, h), 0.25);
        member->last_draw =
            clamp_tensor_item(clamp_uniform(member->ctx, CLAMP_F32, CLAMP_SCALAR, 0, 1));
    }
    h = clamp_mul_scalar(clamp_relu(h), member->letter == 'w' ? 6e4 : 1);
    if (member->letter == 'S')
        h = clamp_add(h, clamp_model_get(member->model, "spare"));
    if (member->letter == 'R')
        h = clamp_add(h, clamp_sqrt(clamp_sub(h, clamp_detach(h))));
    h = member->plan->recomputes ? clamp_recompute(last_layer, member, &h, 1)
                                 : last_layer(member, &h);
    return clamp_mul_scalar(clamp_cross_entropy(h, member->labels, NULL),
                            member->letter == 'G' ? 1024 : 1);
}

static char own_letter(const struct member *member, char letter)
{
    bool is_double = letter == 'B' || letter == 'W';
    if (member->rank == member->plan->culprit)
        return (char)(is_double ? 'L' : letter);
    bool is_last = member->rank == clamp_ranks_count(member->ranks) - 1;
    return (char)(!is_double || !is_last ? '.' : letter == 'B' ? 'N' : 'w');
}

/* Gives how many of the batch's examples are this rank's. */
static int take_part(struct member *member, int examples)
{
    float x[EXAMPLES][FEATURES];
    int32_t labels[EXAMPLES];
    uint64_t state = 1 + (uint64_t)member->batch.value++;
    double factor = member->letter == 'L' ? 1e5 : member->letter == 'N' ? NAN : 1;
    for (int i = 0; i < EXAMPLES; i++) {
        labels[i] = (int32_t)random_between(&state, 0, CLASSES);
        for (int k = 0; k < FEATURES; k++)
            x[i][k] = (float)(factor * random_between(&state, -2, 2));
    }
    int ranks = clamp_ranks_count(member->ranks), first = examples * member->rank / ranks;
    int count = examples * (member->rank + 1) / ranks - first;
    member->x = clamp_tensor_set_name(
        clamp_from_host(member->ctx, CLAMP_F32, CLAMP_DIMS(count, FEATURES), x[first]), "x");
    member->labels = clamp_from_host(member->ctx, CLAMP_I32, CLAMP_DIMS(count), labels + first);
    return count;
}

void member_train(struct member *member, const char *batches)
{
    for (; *batches && clamp_ok(member->ctx); batches++) {
        member->letter = own_letter(member, *batches);
        clamp_scope_begin(member->ctx, NULL);
        int share =
            take_part(member, *batches >= '1' && *batches <= '9' ? *batches - '0' : EXAMPLES);
        clamp_trainer_step_share(member->trainer, member_loss, member, share);
        clamp_scope_end(member->ctx, NULL);
    }
}

void member_follow_plan(struct member *member)
{
    const struct plan *plan = member->plan;
    member_build(member);
    member_start(member);
    const clamp_checkpoint_opts *run =
        CLAMP_CHECKPOINT_OPTS(.trainer = member->trainer, .positions = &member->batch,
                              .position_count = 1);
    if (plan->load)
        clamp_checkpoint_load(member->ctx, member->rank == 0 ? plan->load : NULL, run);
    member_train(member, plan->batches);
    if (plan->save)
        clamp_checkpoint_save(member->ctx, member->rank == 0 ? plan->save : NULL, run);
    else
        clamp_trainer_flush(member->trainer);
}

double weights_distance(const clamp_model *a, const clamp_model *b)
{
    const clamp_tensor *parameter;
    double most = 0;
    for (int i = 0; (parameter = clamp_model_parameter_at(a, i)); i++) {
        double *left = values_of(clamp_master(parameter));
        double *right = values_of(clamp_master(clamp_model_get(b, clamp_tensor_name(parameter))));
        for (int64_t k = 0; k < clamp_tensor_count(parameter); k++)
            most =
                isnan(most) || fabs(left[k] - right[k]) <= most ? most : fabs(left[k] - right[k]);
        free(left);
        free(right);
    }
    return most;
}
