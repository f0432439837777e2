/* The threads and their transport. */
#include "support/crew.h"
#include "support/diagnoses.h"
#include "support/network.h"

#include "core/context.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

enum { TIME_LIMIT = 600 }; /* seconds, with kernels to compile */

static struct {
    struct object object;
    struct handle handle;
    int count;
    script_fn *script;
    pthread_barrier_t barrier;
    struct offer {
        char kind;
        const void *data;
        size_t size;
    } offers[MAX_CREW];
    struct member members[MAX_CREW];
    struct ending endings[MAX_CREW + 1]; /* the last is a lone run's */
} crew;

static void offer(const struct member *member, struct offer own)
{
    crew.offers[member->rank] = own;
    pthread_barrier_wait(&crew.barrier);
    if (own.kind != crew.offers[0].kind || own.size != crew.offers[0].size) {
        fprintf(stderr, "rank %d's call (%c) does not pair with rank 0's\n", member->rank,
                own.kind);
        abort();
    }
}

static const char *gather(void *member, const void *own, void *all, size_t bytes)
{
    offer(member, (struct offer){'g', own, bytes});
    for (int rank = 0; rank < crew.count; rank++)
        memcpy((char *)all + rank * bytes, crew.offers[rank].data, bytes);
    pthread_barrier_wait(&crew.barrier);
    return NULL;
}

static const char *broadcast(void *member, void *data, size_t bytes, int from)
{
    offer(member, (struct offer){(char)('0' + from), data, bytes});
    if (data != crew.offers[from].data)
        memcpy(data, crew.offers[from].data, bytes);
    pthread_barrier_wait(&crew.barrier);
    return NULL;
}

static const char *sum(void *user, float *values, size_t count, clamp_dtype wire)
{
    struct member *member = user;
    if (!member->launches_at_first_sum)
        member->launches_at_first_sum = clamp_context_counters(member->ctx)->launches;
    offer(member, (struct offer){wire == CLAMP_F32 ? 's' : 'h', values, count});
    float *total = calloc(count, sizeof *total);
    if (!total)
        abort();
    for (int rank = 0; rank < crew.count; rank++)
        for (size_t i = 0; i < count; i++)
            total[i] += ((const float *)crew.offers[rank].data)[i];
    pthread_barrier_wait(&crew.barrier);
    memcpy(values, total, count * sizeof *total);
    free(total);
    return NULL;
}

static void describe_diagnosis(struct ending *ending, const clamp_diagnosis *diagnosis)
{
    struct text text = {0};
    ending->cause = diagnosis->cause;
    ending->rank = diagnosis->rank;
    text_add(&text, "%s %s %s %s", diagnosis->message, diagnosis->site, diagnosis->op,
             diagnosis->origin);
    for (int i = 0; i <= diagnosis->operand_count && diagnosis->culprit; i++) {
        const clamp_operand *operand = i ? diagnosis->operands[i - 1] : diagnosis->culprit;
        text_add(&text, " %s %s %g", operand->role, operand->name, operand->max);
        for (int axis = 0; axis < operand->shape.count; axis++)
            text_add(&text, " %d", (int)operand->shape.values[axis]);
    }
    for (int i = 0; i < diagnosis->pin_count; i++)
        text_add(&text, " %s", diagnosis->pins[i]);
    snprintf(ending->diagnosis, sizeof ending->diagnosis, "%.4000s %s", diagnosis->json,
             text.chars);
}

const struct ending *ending_of(const struct member *member)
{
    return &crew.endings[member->ctx == ctx ? MAX_CREW : member->rank];
}

static void finish(struct member *member)
{
    struct ending *ending = (struct ending *)ending_of(member);
    *ending = (struct ending){*clamp_trainer_stats(member->trainer), .rank = -1,
                              .bytes_summed = clamp_ranks_bytes_summed(member->ranks)};
    if (clamp_trainer_diagnosis(member->trainer))
        describe_diagnosis(ending, clamp_trainer_diagnosis(member->trainer));
    take_pins_of(member->ctx, ending->pins, sizeof ending->pins);
    clamp_trainer_free(&member->trainer);
    clamp_optim_free(&member->optim);
    clamp_ranks_free(&member->ranks);
}

static void *run_member(void *self)
{
    struct member *member = self;
    stack_t signal_stack; /* LLVM replaces it, and AddressSanitizer must find its own at the end */
    sigaltstack(NULL, &signal_stack);
    member->ranks = clamp_ranks_new(member->ctx,
                                    CLAMP_COLLECTIVE_OPTS(.rank = member->rank, .count = crew.count,
                                                          .user = member, .gather = gather,
                                                          .broadcast = broadcast, .sum = sum));
    crew.script(member);
    finish(member);
    sigaltstack(&signal_stack, NULL);
    return NULL;
}

static void close_contexts(void *self)
{
    (void)self;
    for (int rank = 0; rank < MAX_CREW; rank++)
        clamp_close(&crew.members[rank].ctx);
}

/* Contexts are slow to warm up, so they stay until the shared one closes. */
static void prepare(struct member *member, int rank, const struct plan *plan)
{
    clamp_model_free(&member->model);
    *member = (struct member){plan, rank,
                              member->ctx ? member->ctx
                                          : clamp_open(CLAMP_OPEN_OPTS(.log = clamp_log_nothing))};
    clamp_clear_error(member->ctx);
    if (!crew.handle.ctx) {
        crew.object = (struct object){1, close_contexts};
        handle_open(&crew.handle, ctx, &crew);
    }
}

struct member *crew_run(int count, const struct plan *plan, script_fn *script)
{
    pthread_t threads[MAX_CREW];
    crew.count = count;
    crew.script = script;
    pthread_barrier_init(&crew.barrier, NULL, (unsigned)count);
    alarm(TIME_LIMIT);
    for (int rank = 0; rank < count; rank++)
        prepare(&crew.members[rank], rank, plan);
    for (int rank = 0; rank < count; rank++)
        if (pthread_create(&threads[rank], NULL, run_member, &crew.members[rank]) != 0)
            abort();
    for (int rank = 0; rank < count; rank++)
        pthread_join(threads[rank], NULL);
    alarm(0);
    pthread_barrier_destroy(&crew.barrier);
    return crew.members;
}

struct member alone_run(const struct plan *plan, script_fn *script)
{
    struct member member = {plan, .ctx = ctx};
    script(&member);
    finish(&member);
    return member;
}

static bool same_buffers(const struct member *a, const struct member *b)
{
    static const char *const names[] = {"mask", "norm.running_mean", "norm.running_var"};
    bool same = true;
    for (size_t i = 0; i < (a->norm ? COUNT_OF(names) : 1); i++)
        same &= same_bits(clamp_model_get(a->model, names[i]), clamp_model_get(b->model, names[i]));
    return same;
}

bool crew_agrees(const struct member *members, int count, const char *file, int line)
{
    const struct ending *first = ending_of(members);
    bool held = true;
    for (int rank = 0; rank < count && held; rank++) {
        const struct member *member = &members[rank];
        const struct ending *own = ending_of(member);
        held =
            test_check(clamp_ok(member->ctx), file, line, "rank %d: %s", rank,
                       clamp_error_message(member->ctx)) &&
            test_check(same_weights(member->model, members->model) && same_buffers(member, members),
                       file, line, "rank %d has other weights or buffers", rank) &&
            test_check(hash_bytes(&own->stats, sizeof own->stats) ==
                           hash_bytes(&first->stats, sizeof own->stats),
                       file, line, "rank %d has other counts", rank) &&
            test_check(!strcmp(own->diagnosis, first->diagnosis) && !strcmp(own->pins, first->pins),
                       file, line, "rank %d has %s and the pins %s", rank, own->diagnosis,
                       own->pins);
    }
    return held;
}
