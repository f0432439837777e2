/* Fails each OpenCL call and each host allocation of a small training run in turn. The linker sends
 * the library's malloc and its kin here. */
#include "support/files.h"
#include "support/network.h"

#include "device/shim/shim.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <jansson.h>
#include <unistd.h>

enum { MAX_BLOCKS = 1 << 14 };

static struct {
    bool watching, failed;
    int64_t countdown;
    void *blocks[MAX_BLOCKS]; /* allocated while watching, and not yet freed */
    int count;
} heap;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names */
void *__real_malloc(size_t size), *__wrap_malloc(size_t size);
void *__real_calloc(size_t count, size_t size), *__wrap_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t size), *__wrap_realloc(void *block, size_t size);
char *__real_realpath(const char *path, char *to), *__wrap_realpath(const char *path, char *to);
void __real_free(void *block), __wrap_free(void *block);

static bool heap_refuses(void)
{
    bool refuses = heap.watching && heap.countdown > 0 && --heap.countdown == 0;
    heap.failed |= refuses;
    errno = refuses ? ENOMEM : errno;
    return refuses;
}

static void *noted(void *block)
{
    if (heap.count == MAX_BLOCKS)
        abort();
    if (block && heap.watching)
        heap.blocks[heap.count++] = block;
    return block;
}

void *__wrap_malloc(size_t size)
{
    return heap_refuses() ? NULL : noted(__real_malloc(size));
}

void *__wrap_calloc(size_t count, size_t size)
{
    return heap_refuses() ? NULL : noted(__real_calloc(count, size));
}

char *__wrap_realpath(const char *path, char *to)
{
    return to               ? __real_realpath(path, to)
           : heap_refuses() ? NULL
                            : noted(__real_realpath(path, to));
}

static void forget(const void *block)
{
    for (int i = heap.count - 1; i >= 0; i--) {
        if (heap.blocks[i] == block) {
            heap.blocks[i] = heap.blocks[--heap.count];
            break;
        }
    }
}

void *__wrap_realloc(void *block, size_t size)
{
    if (heap_refuses())
        return NULL;
    forget(block);
    return noted(__real_realloc(block, size));
}

void __wrap_free(void *block)
{
    forget(block);
    __real_free(block);
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* Each returns a number that depends on all of its work. */
typedef double run_fn(clamp_context *other);

/* Of the weights, which the last step changes after its loss is known. */
static double digest(const clamp_model *model)
{
    double sum = 0;
    const clamp_tensor *parameter;
    for (int i = 0; (parameter = clamp_model_parameter_at(model, i)); i++) {
        float values[256];
        int64_t count = clamp_tensor_count(parameter);
        bool read = clamp_tensor_read(parameter, CLAMP_F32, values, count);
        for (int64_t k = 0; read && k < count; k++)
            sum += values[k] * (double)(k + 1);
    }
    return sum;
}

static double train(clamp_context *other, clamp_trainer_opts opts)
{
    struct network network = network_new(other);
    clamp_optim *adamw = clamp_adamw_new(network.model, NULL);
    clamp_trainer *trainer = clamp_trainer_new(adamw, &opts);
    for (int step = 0; step < 2; step++)
        clamp_trainer_step(trainer, network_loss, &network);
    return clamp_trainer_stats(trainer)->loss + digest(network.model);
}

static double train_plainly(clamp_context *other)
{
    return train(other, *CLAMP_TRAINER_OPTS(.clip_norm = 1));
}

/* The first batch overflows, and is diagnosed and replayed. */
static double train_and_replay(clamp_context *other)
{
    return train(other,
                 *CLAMP_TRAINER_OPTS(.scaler = CLAMP_SCALER_OPTS(.init_scale = 0x1p24,
                                                                 .backoff_factor = 0x1p-12)));
}

static const char *checkpoint, *whole_checkpoint, *temporaries;

struct steep {
    clamp_tensor *w, *x;
};

/* The product overflows fp16. */
static clamp_tensor *steep_loss(void *user)
{
    const struct steep *steep = user;
    return clamp_mean(clamp_mul(steep->w, steep->x), CLAMP_ALL_AXES, false);
}

/* A site is pinned, the run is saved, it drops a bad batch, and it goes on from the checkpoint. */
static double heal_save_and_load(clamp_context *other)
{
    clamp_tensor *large = clamp_full(other, CLAMP_F32, CLAMP_DIMS(3), 300);
    clamp_model *model = model_of(large);
    clamp_trainer *trainer = clamp_trainer_new(
        clamp_adamw_new(model, NULL),
        CLAMP_TRAINER_OPTS(.level = CLAMP_O2, .scaler = CLAMP_SCALER_OPTS(.init_scale = 1)));
    struct steep sound = {clamp_model_get(model, "w"), large};
    struct steep bad = {sound.w, clamp_full(other, CLAMP_F32, CLAMP_DIMS(3), NAN)};
    clamp_position batch = {"batch", 1};
    const clamp_checkpoint_opts *run =
        CLAMP_CHECKPOINT_OPTS(.trainer = trainer, .positions = &batch, .position_count = 1);

    clamp_trainer_step(trainer, steep_loss, &sound);
    clamp_checkpoint_save(other, checkpoint, run);
    clamp_trainer_step(trainer, steep_loss, &bad);
    int64_t bad_inputs = clamp_trainer_stats(trainer)->causes[CLAMP_CAUSE_BAD_INPUT];
    batch.value = 2;
    clamp_checkpoint_load(other, checkpoint, run);
    clamp_trainer_step(trainer, steep_loss, &sound);

    const clamp_train_stats *stats = clamp_trainer_stats(trainer);
    bool as_told = bad_inputs == 1 && stats->causes[CLAMP_CAUSE_FORWARD_OVERFLOW] == 1 &&
                   clamp_policy_site_at(other, 0, NULL) && stats->steps == 2 &&
                   stats->applied == 2 && batch.value == 1;
    return as_told ? stats->loss + digest(model) : NAN;
}

static void halve(clamp_op_call *call)
{
    clamp_tensor *x = call->output_grad ? call->output_grad : call->inputs[0];
    clamp_tensor *y = clamp_empty(call->ctx, CLAMP_F32, clamp_tensor_shape(x));
    CLAMP_OP_LAUNCH(call, "halve", clamp_tensor_count(x), 0, clamp_arg_tensor(y),
                    clamp_arg_tensor(x));
    call->output = call->saved[0] = call->grads[0] = y;
}

static clamp_tensor *through_both(void *user, clamp_tensor *const *inputs)
{
    clamp_op **ops = user;
    clamp_tensor *square = clamp_op_apply(ops[0], CLAMP_OP_ARGS(.inputs = {inputs[0]}));
    return clamp_op_apply(ops[1], CLAMP_OP_ARGS(.inputs = {square}));
}

/* Both kinds of users' ops are checked, and give the gradient for a step on wrapped memory. */
static double extend_and_adopt(clamp_context *other)
{
    static const char source[] = "kernel void halve(CLAMP_TENSOR(y), CLAMP_TENSOR(x)) {\n"
                                 "    int i = get_global_id(0);\n"
                                 "    CLAMP_STORE(y, i, CLAMP_LOAD(x, i) / 2);\n"
                                 "}\n";
    clamp_op *ops[2];
    ops[0] = clamp_elementwise_op_new(
        other, "square", CLAMP_ELEMENTWISE_OPTS(.forward = "a * a", .derivatives = {"2 * a"}));
    ops[1] = clamp_op_new(
        other, "halve",
        CLAMP_OP_OPTS(.source = source, .inputs = {{"x"}}, .forward = halve, .backward = halve));

    cl_mem arena = clamp_tensor_buffer(clamp_full(other, CLAMP_F32, CLAMP_DIMS(2), 3), NULL);
    clamp_tensor *weights = clamp_from_buffer(other, CLAMP_F32, CLAMP_DIMS(1, 1), arena, 0);
    clamp_tensor *grads = clamp_from_buffer(other, CLAMP_F32, CLAMP_DIMS(1, 1), arena, 1);
    clamp_tensor *copy = clamp_empty(other, CLAMP_F16, CLAMP_DIMS(1, 1));
    clamp_model *model = clamp_model_new(other);
    clamp_tensor *w = clamp_model_adopt_parameter(model, "w", weights, grads, copy);
    clamp_optim *sgd = clamp_sgd_new(model, CLAMP_SGD_OPTS(.lr = 0.5, .momentum = 0.5));
    clamp_gradcheck(through_both, ops, &w, 1, NULL);
    clamp_backward(through_both(ops, &w));
    clamp_optim_grads_ready(sgd, NULL);
    clamp_optim_step(sgd);
    clamp_matmul_into(weights, weights, grads, NULL);
    clamp_tensor *verdict = clamp_scaler_verdict(NULL, &copy, 1, INFINITY);
    double norm =
        clamp_tensor_item(clamp_slice(verdict, 0, CLAMP_VERDICT_NORM, CLAMP_VERDICT_NORM + 1, 1));
    return norm == 4.5 ? norm : NAN;
}

static const char *adapters, *shard_index;

static clamp_tensor *adapted_loss(void *user)
{
    const struct network *net = user;
    return clamp_mean(clamp_apply(net->fc1, net->x), CLAMP_ALL_AXES, false);
}

/* A frozen layer is loaded from shards and offloaded, gets its master back for a pin, and is
 * thawed. Its adapter is saved. */
static double fine_tune(clamp_context *other)
{
    struct network net = {clamp_model_new(other)};
    net.fc1 = clamp_lora_new(clamp_linear_new(net.model, "fc", 2, 2, CLAMP_LINEAR_OPTS(.bias = 0)),
                             CLAMP_LORA_OPTS(.rank = 1, .alpha = 1));
    net.x = clamp_full(other, CLAMP_F32, CLAMP_DIMS(2), 1);
    clamp_trainer *trainer =
        clamp_trainer_new(clamp_sgd_new(net.model, CLAMP_SGD_OPTS(.momentum = 0.5)),
                          CLAMP_TRAINER_OPTS(.precision = CLAMP_BF16, .check_every = 0));
    clamp_model_load(net.model, shard_index,
                     CLAMP_LOAD_OPTS(.allow_missing_pattern = "*.lora_*",
                                     .rename = (const char *[]){"w", "fc.weight", NULL}));
    clamp_policy_set_site(other, "fc/linear#0", CLAMP_RULE_FLOAT);
    clamp_trainer_step(trainer, adapted_loss, &net);
    clamp_lora_save(net.model, adapters);
    clamp_set_requires_grad(clamp_model_get(net.model, "fc.weight"), true);
    clamp_trainer_step(trainer, adapted_loss, &net);
    return clamp_trainer_stats(trainer)->loss + digest(net.model);
}

static double fill(clamp_context *other)
{
    return clamp_tensor_item(clamp_full(other, CLAMP_F32, CLAMP_SCALAR, 3));
}

struct sweep {
    run_fn *run;
    int program_cache;
    bool of_heap;
    struct shim faults;
};

struct ending {
    double result;
    clamp_status status;
    char message[512];
    const char *fault; /* NULL if the run had fewer calls than that */
};

static struct ending run_once(const struct sweep *sweep, int64_t failing)
{
    shim = sweep->faults;
    shim.reuse = true;
    shim.countdown = sweep->of_heap ? 0 : failing;
    heap.countdown = sweep->of_heap ? failing : 0;
    heap.failed = false;
    heap.count = 0;
    heap.watching = true;
    clamp_context *other = clamp_open(CLAMP_OPEN_OPTS(.program_cache = sweep->program_cache));
    struct ending ending = {sweep->run(other)};
    ending.status = clamp_error(other);
    snprintf(ending.message, sizeof ending.message, "%s", clamp_error_message(other));
    clamp_close(&other);
    heap.watching = false;
    ending.fault = heap.failed ? "an allocation" : shim.failed_call;
    return ending;
}

static bool explains(const struct sweep *sweep, const struct ending *ending)
{
    if (sweep->of_heap)
        return strstr(ending->message, "out of memory");
    if (ending->status == CLAMP_ERROR_KERNEL)
        return strstr(ending->message, "do not build");
    return (ending->status == CLAMP_ERROR_DEVICE || ending->status == CLAMP_ERROR_MEMORY) &&
           strstr(ending->message, "OpenCL");
}

static int lowest_free_descriptor(void)
{
    int descriptor = open("/dev/null", O_RDONLY);
    close(descriptor);
    return descriptor;
}

/* Each run saves the same bytes over those of the last. */
static bool files_are_in_order(void)
{
    glob_t found;
    if (!checkpoint)
        return true;
    bool none = glob(temporaries, 0, NULL, &found) == GLOB_NOMATCH;
    globfree(&found);
    return none && same_files(checkpoint, whole_checkpoint);
}

/* A run may get over its fault, but must then give the result of a run with none. */
static void check_sweep(struct sweep sweep, int64_t at_least)
{
    json_set_alloc_funcs(__wrap_malloc, __wrap_free);
    struct ending clean = run_once(&sweep, 0), ending;
    CHECKF(clean.status == CLAMP_OK && isfinite(clean.result), "%s", clean.message);
    int descriptor = lowest_free_descriptor();
    int64_t call = 1, errors = 0;
    for (int bad = 0; bad < 10 && (ending = run_once(&sweep, call)).fault; call++) {
        bool sound =
            ending.status == CLAMP_OK ? ending.result == clean.result : explains(&sweep, &ending);
        bad += !CHECKF(lowest_free_descriptor() == descriptor && files_are_in_order(),
                       "failing %s, call %lld, leaves a file open, behind or damaged", ending.fault,
                       (long long)call);
        errors += ending.status != CLAMP_OK;
        bad += !CHECKF(sound && heap.count == 0 && shim.objects == 0,
                       "failing %s, call %lld, leaks %d blocks and %lld objects, and gives %.9g "
                       "for %.9g with status %d: %s",
                       ending.fault, (long long)call, heap.count, (long long)shim.objects,
                       ending.result, clean.result, ending.status, ending.message);
    }
    printf("%lld faults, %lld errors ", (long long)call - 1, (long long)errors);
    CHECK(errors >= at_least);
    shim = (struct shim){0};
}

TEST(each_host_allocation_fails_in_turn)
{
    check_sweep((struct sweep){train_and_replay, .of_heap = true}, 200);
}

TEST(each_opencl_call_fails_in_turn)
{
    check_sweep((struct sweep){train_plainly, .faults = {.status = CL_OUT_OF_RESOURCES}}, 500);
}

TEST(each_call_on_the_queue_finds_no_memory_in_turn)
{
    check_sweep((struct sweep){train_plainly, .faults = {.status = CL_MEM_OBJECT_ALLOCATION_FAILURE,
                                                         .queue_only = true}},
                10);
}

TEST(the_context_is_lost_at_each_call_in_turn)
{
    check_sweep((struct sweep){train_and_replay, .faults = {.status = CL_OUT_OF_RESOURCES,
                                                            .queue_only = true,
                                                            .for_good = true}},
                50);
}

TEST(faults_while_healing_saving_and_loading)
{
    temporaries = temp_path("*.tmp");
    whole_checkpoint = checkpoint = temp_path("whole");
    run_once(&(struct sweep){heal_save_and_load}, 0);
    checkpoint = temp_path("checkpoint");
    check_sweep((struct sweep){heal_save_and_load, .of_heap = true}, 1000);
    check_sweep((struct sweep){heal_save_and_load, .faults = {.status = CL_OUT_OF_RESOURCES}}, 500);
    checkpoint = NULL;
}

TEST(faults_while_fine_tuning)
{
    const char index[] = "{\"weight_map\": {\"w\": \"shard\"}}";
    shard_index = write_file(temp_path("index"), index, strlen(index));
    adapters = temp_path("adapters");
    const clamp_named_tensor weight = {"w", VALUES(CLAMP_F32, CLAMP_DIMS(2, 2), 1, 0.1, 2, 3)};
    clamp_weights_save(ctx, temp_path("shard"), &weight, 1, NULL);
    check_sweep((struct sweep){fine_tune, .of_heap = true}, 500);
}

TEST(faults_in_users_ops_and_adopted_memory)
{
    check_sweep((struct sweep){extend_and_adopt, .of_heap = true}, 200);
    check_sweep((struct sweep){extend_and_adopt, .faults = {.status = CL_OUT_OF_RESOURCES}}, 200);
}

TEST(faults_while_loading_cached_programs)
{
    check_sweep((struct sweep){fill, .program_cache = 1, .of_heap = true}, 5);
    check_sweep(
        (struct sweep){fill, .program_cache = 1, .faults = {.status = CL_OUT_OF_HOST_MEMORY}}, 5);
}
