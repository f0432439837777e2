#include "resume.h"

enum { EPOCH, EXAMPLE, EXAMPLES, SHUFFLE_SEED, POSITION_COUNT };

struct positions {
    clamp_position at[POSITION_COUNT];
};

static struct positions positions_of(const struct job *job)
{
    return (struct positions){{
        [EPOCH] = {"epoch", job->sampler.position.epoch},
        [EXAMPLE] = {"example", job->sampler.position.example},
        [EXAMPLES] = {"examples", job->train.count},
        [SHUFFLE_SEED] = {"shuffle_seed", (int64_t)job->sampler.seed},
    }};
}

#define RUN_OPTS(owner, places)                                                                    \
    CLAMP_CHECKPOINT_OPTS(.trainer = (owner), .positions = (places).at,                            \
                          .position_count = POSITION_COUNT)

bool run_save(struct job *job, clamp_trainer *trainer, const char *path)
{
    struct positions positions = positions_of(job);
    return clamp_checkpoint_save(job->ctx, path, RUN_OPTS(trainer, positions));
}

bool run_resume(struct job *job, clamp_trainer *trainer, const char *path)
{
    struct positions saved = positions_of(job);
    if (!clamp_checkpoint_load(job->ctx, path, RUN_OPTS(trainer, saved)))
        return false;
    struct position position = {saved.at[EPOCH].value, saved.at[EXAMPLE].value};
    int64_t examples = saved.at[EXAMPLES].value;
    if (position.epoch < 0 || position.epoch > INT32_MAX || position.example < 0 ||
        position.example >= examples)
        return complain("%s is damaged: it is at example %lld of %lld in epoch %lld", path,
                        (long long)position.example, (long long)examples,
                        (long long)position.epoch);
    if (examples != job->train.count) {
        say("%s was trained on %lld examples, and this data has %lld: starting at its beginning",
            path, (long long)examples, (long long)job->train.count);
        position.example = 0;
    }
    job->sampler.position = position;
    job->sampler.seed = (uint64_t)saved.at[SHUFFLE_SEED].value;
    return true;
}
