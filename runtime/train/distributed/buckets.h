/* Summing the ranks' gradients. Buckets go in a fixed order, last parameters first, and each is
 * read from the device as soon as backward is done with it. The device's own gradients stay as they
 * are until buckets_keep, so a batch that failed elsewhere can still be judged and undone. */
#ifndef TRAIN_DISTRIBUTED_BUCKETS_H
#define TRAIN_DISTRIBUTED_BUCKETS_H

#include "autograd/watch.h"
#include "nn/model.h"
#include "train/distributed/ranks.h"

/* Neighbouring parameters, but for the frozen ones. It is the same on every rank, however the slabs
 * lie there. */
struct bucket {
    size_t first, end; /* parameters */
    int64_t count;
    float *values;
    size_t complete_after; /* nodes of backward */
    uint64_t ticket;
};

struct buckets {
    clamp_ranks *ranks;
    clamp_model *model;
    int64_t limit; /* elements in a bucket, unless one parameter has more */
    float *values; /* room for every gradient */
    size_t capacity;
    bool *takes_part; /* for each parameter: it was not frozen when room was made */
    float **places;   /* for each parameter: its gradient among the values, or NULL */
    float *users;     /* for each parameter: how many ranks have a gradient */

    struct bucket *items;
    size_t count, read, summed;
    clamp_dtype wire;
};

/* Close them even if this fails. */
bool buckets_open(struct buckets *buckets, clamp_ranks *ranks, clamp_model *model, int64_t bytes);
void buckets_close(struct buckets *buckets);

/* Takes all the memory that the rest needs, until a parameter is thawed. */
void buckets_make_room(struct buckets *buckets);

/* After a barrier. A backward that is given the watch starts on the sums, and buckets_finish must
 * follow whatever happens. */
struct backward_watch buckets_begin(struct buckets *buckets, clamp_dtype wire);
void buckets_finish(struct buckets *buckets);

/* Makes the sums this rank's gradients, for each parameter that any rank used. */
void buckets_keep(struct buckets *buckets, scale_id scale);

#endif
