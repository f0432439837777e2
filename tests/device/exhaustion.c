/* Fails each OpenCL call and each host allocation of a small training run in turn. The linker sends
 * the library's malloc and its kin here. */
#include "support/network.h"

#include "device/shim/shim.h"

#include <jansson.h>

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
void __real_free(void *block), __wrap_free(void *block);

static bool heap_refuses(void)
{
    bool refuses = heap.watching && heap.countdown > 0 && --heap.countdown == 0;
    heap.failed |= refuses;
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

void __wrap_free(void *block)
{
    for (int i = heap.count - 1; i >= 0; i--) {
        if (heap.blocks[i] == block) {
            heap.blocks[i] = heap.blocks[--heap.count];
            break;
        }
    }
    __real_free(block);
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* Each returns a number that depends on all of its work. */
typedef double run_fn(clamp_context *other);

static double train(clamp_context *other, clamp_trainer_opts opts)
{
    struct network network = network_new(other);
    clamp_optim *adamw = clamp_adamw_new(network.model, NULL);
    clamp_trainer *trainer = clamp_trainer_new(adamw, &opts);
    for (int step = 0; step < 2; step++)
        clamp_trainer_step(trainer, network_loss, &network);
    return clamp_trainer_stats(trainer)->loss;
}

static double train_plainly(clamp_context *other)
{
    return train(other, *CLAMP_TRAINER_OPTS(.clip_norm = 1));
}

/* The first batch overflows, and is diagnosed and replayed. */
static double train_and_heal(clamp_context *other)
{
    return train(other,
                 *CLAMP_TRAINER_OPTS(.scaler = CLAMP_SCALER_OPTS(.init_scale = 0x1p24,
                                                                 .backoff_factor = 0x1p-12)));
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

/* A run may get over its fault, but must then give the result of a run with none. */
static void check_sweep(struct sweep sweep, int64_t at_least)
{
    json_set_alloc_funcs(__wrap_malloc, __wrap_free);
    struct ending clean = run_once(&sweep, 0), ending;
    CHECKF(clean.status == CLAMP_OK, "%s", clean.message);
    int64_t call = 1, errors = 0;
    for (int bad = 0; bad < 10 && (ending = run_once(&sweep, call)).fault; call++) {
        bool sound =
            ending.status == CLAMP_OK ? ending.result == clean.result : explains(&sweep, &ending);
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
    check_sweep((struct sweep){train_and_heal, .of_heap = true}, 200);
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
    check_sweep((struct sweep){train_and_heal, .faults = {.status = CL_OUT_OF_RESOURCES,
                                                          .queue_only = true,
                                                          .for_good = true}},
                50);
}

TEST(faults_while_loading_cached_programs)
{
    check_sweep((struct sweep){fill, .program_cache = 1, .of_heap = true}, 5);
    check_sweep(
        (struct sweep){fill, .program_cache = 1, .faults = {.status = CL_OUT_OF_HOST_MEMORY}}, 5);
}
