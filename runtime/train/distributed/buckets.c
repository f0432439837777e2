#include "train/distributed/buckets.h"

#include "device/queue.h"

#include <stdlib.h>
#include <string.h>

/* The host enqueues this many buckets' worth of backward before it stops to sum the oldest, so that
 * the device has work meanwhile. */
enum { BUCKETS_AHEAD = 8 };

bool buckets_open(struct buckets *buckets, clamp_ranks *ranks, clamp_model *model, int64_t bytes)
{
    size_t total = 0;
    for (size_t i = 0; i < model->slab_count; i++)
        total += (size_t)model->slabs[i].count;
    *buckets = (struct buckets){
        .ranks = ranks,
        .model = model,
        .limit = bytes / (int64_t)sizeof(float),
        .values = host_alloc(model->ctx, total, sizeof(float)),
        .users = host_alloc(model->ctx, model->parameters.count, sizeof(float)),
        .items = host_alloc(model->ctx, model->parameters.count, sizeof(struct bucket)),
    };
    return clamp_ok(model->ctx);
}

void buckets_close(struct buckets *buckets)
{
    free(buckets->values);
    free(buckets->users);
    free(buckets->items);
}

static void divide(struct buckets *buckets)
{
    struct bucket *bucket = NULL;
    buckets->count = 0;
    for (size_t i = buckets->model->parameters.count; i-- > 0;) {
        const struct entry *entry = &buckets->model->parameters.items[i];
        if (model_leaf(buckets->model, i)->frozen)
            continue;
        if (!bucket || bucket->first != i + 1 || bucket->slab != entry->slab ||
            bucket->start + bucket->count - entry->start > buckets->limit) {
            float *values = bucket ? bucket->values + bucket->count : buckets->values;
            bucket = &buckets->items[buckets->count++];
            *bucket = (struct bucket){.end = i + 1,
                                      .slab = entry->slab,
                                      .start = entry->start + tensor_count(entry->tensor),
                                      .values = values};
        }
        bucket->first = i;
        bucket->count += bucket->start - entry->start;
        bucket->start = entry->start;
    }
}

static const struct storage *storage_of(const struct buckets *buckets, const struct bucket *bucket)
{
    return buckets->model->slabs[bucket->slab].grads->storage;
}

static size_t offset_of(const struct buckets *buckets, const struct bucket *bucket)
{
    return (size_t)(storage_of(buckets, bucket)->start + bucket->start) * sizeof(float);
}

static void read_next(struct buckets *buckets)
{
    struct bucket *bucket = &buckets->items[buckets->read++];
    for (size_t i = bucket->first; i < bucket->end; i++) {
        if (model_leaf(buckets->model, i)->state == GRAD_PENDING)
            buckets->users[i] = 1;
        else
            tensor_fill(model_leaf(buckets->model, i)->grad, 0);
    }
    if (bucket->count > 0)
        bucket->ticket = queue_read_later(buckets->model->ctx, storage_of(buckets, bucket)->buffer,
                                          offset_of(buckets, bucket), bucket->values,
                                          (size_t)bucket->count * sizeof(float));
}

static void sum_next(struct buckets *buckets)
{
    const struct bucket *bucket = &buckets->items[buckets->summed++];
    queue_await(buckets->model->ctx, bucket->ticket);
    ranks_sum(buckets->ranks, bucket->values, (size_t)bucket->count, buckets->wire);
}

static bool writes_to(const struct buckets *buckets, const struct node *node,
                      const struct bucket *bucket)
{
    if (node->call.op->policy == OP_CONTAINER)
        return true; /* which may use any parameter */
    const struct storage *slab = storage_of(buckets, bucket);
    for (int i = 0; i < node->call.input_count; i++) {
        const struct node *input = node->inputs[i];
        if (!input || !input->is_leaf || !input->grad)
            continue;
        const struct storage *own = input->grad->storage;
        int64_t place = own->start - slab->start - bucket->start;
        if (own->buffer == slab->buffer && place >= 0 && place < bucket->count)
            return true;
    }
    return false;
}

static void on_planned(void *user, struct node *const *nodes, size_t count)
{
    struct buckets *buckets = user;
    for (size_t i = 0; i < buckets->count; i++) {
        struct bucket *bucket = &buckets->items[i];
        bucket->complete_after = count;
        while (bucket->complete_after > 0 &&
               !writes_to(buckets, nodes[bucket->complete_after - 1], bucket))
            bucket->complete_after--;
    }
}

static void read_complete(void *user, size_t nodes_passed)
{
    struct buckets *buckets = user;
    while (buckets->read < buckets->count &&
           buckets->items[buckets->read].complete_after <= nodes_passed) {
        read_next(buckets);
        if (buckets->read - buckets->summed > BUCKETS_AHEAD)
            sum_next(buckets);
    }
}

struct backward_watch buckets_begin(struct buckets *buckets, clamp_dtype wire)
{
    divide(buckets);
    memset(buckets->users, 0, buckets->model->parameters.count * sizeof *buckets->users);
    buckets->read = buckets->summed = 0;
    buckets->wire = wire;
    return (struct backward_watch){on_planned, read_complete, buckets};
}

void buckets_finish(struct buckets *buckets)
{
    read_complete(buckets, SIZE_MAX);
    while (buckets->summed < buckets->count)
        sum_next(buckets);
    ranks_sum(buckets->ranks, buckets->users, buckets->model->parameters.count, CLAMP_F32);
}

void buckets_keep(struct buckets *buckets, scale_id scale)
{
    for (size_t i = 0; i < buckets->count; i++) {
        const struct bucket *bucket = &buckets->items[i];
        queue_write(buckets->model->ctx, storage_of(buckets, bucket)->buffer,
                    offset_of(buckets, bucket), bucket->values,
                    (size_t)bucket->count * sizeof(float));
    }
    for (size_t i = 0; i < buckets->model->parameters.count; i++) {
        struct node *leaf = model_leaf(buckets->model, i);
        leaf_reset(leaf, buckets->users[i] > 0 ? GRAD_PENDING : GRAD_NONE);
        leaf->scale = scale;
    }
}
