#include "train/distributed/buckets.h"

#include "device/queue.h"

#include <stdlib.h>
#include <string.h>

/* The host enqueues this many buckets' worth of backward before it stops to sum the oldest, so that
 * the device has work meanwhile. */
enum { BUCKETS_AHEAD = 8 };

bool buckets_open(struct buckets *buckets, clamp_ranks *ranks, clamp_model *model, int64_t bytes)
{
    *buckets = (struct buckets){
        .ranks = ranks,
        .model = model,
        .limit = bytes / (int64_t)sizeof(float),
        .places = host_alloc(model->ctx, model->parameters.count, sizeof(float *)),
        .takes_part = host_alloc(model->ctx, model->parameters.count, sizeof(bool)),
        .users = host_alloc(model->ctx, model->parameters.count, sizeof(float)),
        .items = host_alloc(model->ctx, model->parameters.count, sizeof(struct bucket)),
    };
    return clamp_ok(model->ctx);
}

void buckets_close(struct buckets *buckets)
{
    free(buckets->values);
    free(buckets->places);
    free(buckets->takes_part);
    free(buckets->users);
    free(buckets->items);
}

/* With a slab's padding, so that neighbours there move in one transfer. */
static int64_t room_for(const struct buckets *buckets, size_t parameter)
{
    return round_up(tensor_count(buckets->model->parameters.items[parameter].tensor),
                    SLAB_ALIGNMENT);
}

void buckets_make_room(struct buckets *buckets)
{
    if (!clamp_ok(buckets->model->ctx))
        return;
    int64_t total = 1;
    for (size_t i = 0; i < buckets->model->parameters.count; i++) {
        buckets->takes_part[i] = !model_leaf(buckets->model, i)->frozen;
        total += buckets->takes_part[i] ? room_for(buckets, i) : 0;
    }
    RESERVE(buckets->model->ctx, buckets->values, buckets->capacity, (size_t)total);
}

static void divide(struct buckets *buckets)
{
    struct bucket *bucket = NULL;
    float *next = buckets->values + buckets->capacity;
    buckets->count = 0;
    for (size_t i = buckets->model->parameters.count; i-- > 0;) {
        const struct entry *entry = &buckets->model->parameters.items[i];
        int64_t room = room_for(buckets, i);
        buckets->places[i] = NULL;
        /* One that the loss callback has thawed joins in with the next call. */
        if (!buckets->takes_part[i])
            continue;
        if (!bucket || bucket->count + room > buckets->limit) {
            bucket = &buckets->items[buckets->count++];
            *bucket = (struct bucket){.end = i + 1, .count = tensor_count(entry->tensor) - room};
        }
        bucket->first = i;
        bucket->count += room;
        bucket->values = buckets->places[i] = next -= room;
    }
}

/* Gradients that are neighbours both on the device and in their bucket. */
struct stretch {
    struct buffer *buffer;
    size_t offset, bytes;
    float *values;
};

/* The first from parameter *next on, which moves past it. False if the bucket has no more. */
static bool next_stretch(const struct buckets *buckets, const struct bucket *bucket, size_t *next,
                         struct stretch *stretch)
{
    *stretch = (struct stretch){0};
    for (; *next < bucket->end; ++*next) {
        float *values = buckets->places[*next];
        if (!values)
            continue;
        const struct storage *grad = model_leaf(buckets->model, *next)->grad->storage;
        size_t offset = (size_t)grad->start * sizeof(float);
        if (!stretch->buffer)
            *stretch = (struct stretch){grad->buffer, offset, 0, values};
        size_t before = (size_t)(values - stretch->values) * sizeof(float);
        if (grad->buffer != stretch->buffer || offset != stretch->offset + before)
            break;
        stretch->bytes = before + (size_t)grad->count * sizeof(float);
    }
    return stretch->buffer;
}

static void read_next(struct buckets *buckets)
{
    struct bucket *bucket = &buckets->items[buckets->read++];
    for (size_t i = bucket->first; i < bucket->end; i++) {
        if (buckets->places[i] && model_leaf(buckets->model, i)->state == GRAD_PENDING)
            buckets->users[i] = 1;
        else if (buckets->places[i])
            tensor_fill(model_leaf(buckets->model, i)->grad, 0);
    }
    struct stretch stretch;
    for (size_t next = bucket->first; next_stretch(buckets, bucket, &next, &stretch);) {
        uint64_t ticket = stretch.bytes == 0
                              ? 0
                              : queue_read_later(buckets->model->ctx, stretch.buffer,
                                                 stretch.offset, stretch.values, stretch.bytes);
        bucket->ticket = ticket ? ticket : bucket->ticket;
    }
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
    for (int i = 0; i < node->call.input_count; i++) {
        const struct node *input = node->inputs[i];
        if (input && input->model == buckets->model && input->parameter >= bucket->first &&
            input->parameter < bucket->end)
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
        struct stretch stretch;
        for (size_t next = bucket->first; next_stretch(buckets, bucket, &next, &stretch);)
            queue_write(buckets->model->ctx, stretch.buffer, stretch.offset, stretch.values,
                        stretch.bytes);
    }
    for (size_t i = 0; i < buckets->model->parameters.count; i++) {
        struct node *leaf = model_leaf(buckets->model, i);
        leaf_reset(leaf, buckets->users[i] > 0 ? GRAD_PENDING : GRAD_NONE);
        leaf->scale = scale;
    }
}
