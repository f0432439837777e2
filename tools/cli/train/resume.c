#include "resume.h"

#include "positions.h"
#include "world.h"

#include <string.h>

/* A load needs those before BATCH. The rest are only compared, and a file may lack them. */
enum { EPOCH, EXAMPLE, EXAMPLES, SHUFFLE_SEED, BATCH, SHUFFLE, DATA_CHECKSUM, POSITION_COUNT };

struct positions {
    clamp_position at[POSITION_COUNT];
};

static struct positions positions_of(const struct job *job)
{
    return (struct positions){{
        [EPOCH] = {"epoch", job->sampler.position.epoch},
        [EXAMPLE] = {"example", job->sampler.position.example},
        [EXAMPLES] = {"examples", job->train.count},
        [SHUFFLE_SEED] = {SEED_POSITION, (int64_t)job->sampler.seed},
        [BATCH] = {"batch", job->sampler.batch},
        [SHUFFLE] = {"shuffle", job->sampler.shuffle},
        [DATA_CHECKSUM] = {"data_crc32", job->train.checksum},
    }};
}

bool run_save(struct job *job, clamp_trainer *trainer, const char *path)
{
    clamp_position positions[POSITION_COUNT + MAX_MODEL_SETTINGS];
    memcpy(positions, positions_of(job).at, sizeof(struct positions));
    int count = POSITION_COUNT;
    for (int i = 0; i < job->network.setting_count; i++)
        positions[count++] = job->network.settings[i];
    return clamp_checkpoint_save(
        job->ctx, path,
        CLAMP_CHECKPOINT_OPTS(.trainer = trainer, .positions = positions, .position_count = count));
}

static void name_differences(const struct job *job, const char *path)
{
    const struct positions now = positions_of(job);
    int64_t saved[POSITION_COUNT];
    clamp_weights *file = clamp_weights_open(job->ctx, path);
    for (int i = 0; i < POSITION_COUNT; i++) {
        saved[i] = now.at[i].value;
        read_position(file, now.at[i].name, &saved[i]);
    }
    clamp_weights_close(&file);

    if (saved[SHUFFLE_SEED] != now.at[SHUFFLE_SEED].value && job->flags->has_seed)
        say("%s was trained with --seed %lld, and keeps it: --seed %lld is not used", path,
            (long long)saved[SHUFFLE_SEED], (long long)now.at[SHUFFLE_SEED].value);
    if (saved[BATCH] != now.at[BATCH].value)
        say("%s was trained with --batch %lld, and goes on with --batch %lld", path,
            (long long)saved[BATCH], (long long)now.at[BATCH].value);
    if (saved[SHUFFLE] != now.at[SHUFFLE].value)
        say("%s was trained %s --no-shuffle, and goes on %s it: this epoch may repeat some "
            "examples and miss others",
            path, saved[SHUFFLE] ? "without" : "with", saved[SHUFFLE] ? "with" : "without");
    if (saved[EXAMPLES] != now.at[EXAMPLES].value)
        say("%s was trained on %lld examples, and this data has %lld: starting at its beginning",
            path, (long long)saved[EXAMPLES], (long long)now.at[EXAMPLES].value);
    else if (saved[DATA_CHECKSUM] != now.at[DATA_CHECKSUM].value)
        say("%s was trained on other data of the same size, or in another order: going on from "
            "example %lld of this data",
            path, (long long)saved[EXAMPLE]);
}

bool run_resume(struct job *job, clamp_trainer *trainer, const char *path)
{
    struct positions saved = positions_of(job);
    clamp_seed(job->ctx, 0); /* the file's replaces it, and name_differences names the flag */
    if (!clamp_checkpoint_load(job->ctx, path,
                               CLAMP_CHECKPOINT_OPTS(.trainer = trainer, .positions = saved.at,
                                                     .position_count = BATCH)))
        return false;
    struct position position = {saved.at[EPOCH].value, saved.at[EXAMPLE].value};
    int64_t examples = saved.at[EXAMPLES].value;
    if (position.epoch < 0 || position.epoch > INT32_MAX || position.example < 0 ||
        position.example >= examples)
        return complain("%s is damaged: it is at example %lld of %lld in epoch %lld", path,
                        (long long)position.example, (long long)examples,
                        (long long)position.epoch);
    if (world_is_root())
        name_differences(job, path);
    if (examples != job->train.count)
        position.example = 0;
    job->sampler.position = position;
    job->sampler.seed = (uint64_t)saved.at[SHUFFLE_SEED].value;
    return clamp_ok(job->ctx);
}
