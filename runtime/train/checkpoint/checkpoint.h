/* Checkpoints inside the library. Tensors are entries of the file, and every single number is a
 * named field of its metadata. docs/formats.md lists both, and names never change their meaning. */
#ifndef TRAIN_CHECKPOINT_CHECKPOINT_H
#define TRAIN_CHECKPOINT_CHECKPOINT_H

#include "io/formats.h"
#include "io/staging.h"
#include "train/trainer.h"

#include <clamp/checkpoint.h>

/* Rises only when an older library would misread the file. New optional fields leave it alone. */
enum { CHECKPOINT_VERSION = 1 };

/* Each is followed by the name of a parameter or buffer. */
#define FIRST_MOMENT RESERVED_PREFIX "first_moment."
#define SECOND_MOMENT RESERVED_PREFIX "second_moment."
#define AVERAGE RESERVED_PREFIX "ema."
#define GRADIENT RESERVED_PREFIX "gradient."
#define COMMITTED RESERVED_PREFIX "committed."

/* Likewise for metadata: followed by a name or a number, a dot, and the field. */
#define PARAMETER_FIELDS RESERVED_PREFIX "parameter."
#define POSITION_FIELDS RESERVED_PREFIX "position."

/* In place of RESERVED_PREFIX: the value that a field had in the set-up, where that differs. */
#define SETUP_FIELDS RESERVED_PREFIX "setup."
#define PARAMETER_SETUP_FIELDS SETUP_FIELDS "parameter."

enum optimizer_kind { KIND_SGD, KIND_MOMENTUM, KIND_NESTEROV, KIND_ADAM, KIND_ADAMW };

/* The numbers of a run, on the host. */
struct snapshot {
    int version;
    struct random_state random;

    int optimizer; /* enum optimizer_kind */
    struct optim_state optim;
    struct verdict verdict;
    double lr, initial_lr;
    struct update_rule rule;
    struct lr_schedule schedule;
    int has_average;

    struct scaler_state scaler;
    struct scaler_rules scaler_rules;
    int64_t updates, skipped;
    int skips_in_row, bad_losses_in_row;

    int has_trainer;
    clamp_trainer_opts trainer;
    clamp_train_stats stats;
    struct history history;
    int accumulated_batches;
    double share_unit, accumulated_weight;
};

struct parameter_snapshot {
    int steps;
    int has_gradient;
    struct parameter_settings settings;
    int frozen, was_trained;
};

/* ---- save.c ---- */

/* What is being saved or loaded. */
struct run {
    clamp_context *ctx;
    clamp_checkpoint_opts opts;
    clamp_trainer *trainer; /* NULL in the manual loop */
    clamp_optim *optim;
    clamp_scaler *scaler; /* the optimizer's own if the run has none */
    clamp_model *model;

    struct snapshot now;
    struct parameter_state *parameter_states; /* for each parameter, as is the next */
    struct parameter_snapshot *parameters;
};

/* Checks the options, waits for the device and takes the snapshots. Close it even if this fails. */
bool run_open(struct run *run, clamp_context *ctx, const char *function,
              const clamp_checkpoint_opts *given);
void run_close(struct run *run);

/* clamp_checkpoint_save and _load on this rank alone. The second is in load.c. */
bool checkpoint_write(clamp_context *ctx, const char *path, const clamp_checkpoint_opts *opts);
bool checkpoint_read(clamp_context *ctx, const char *path, const clamp_checkpoint_opts *opts);

/* ---- tables.c ---- */

enum field_type { FIELD_INT, FIELD_INT64, FIELD_UINT64, FIELD_FLOAT, FIELD_DOUBLE };

enum field_role {
    ROLE_STATE,        /* comes from the file */
    ROLE_LATE_STATE,   /* likewise, but older files lack it, and then it is zero */
    ROLE_SETTING,      /* stays the program's */
    ROLE_LATE_SETTING, /* likewise, but older files lack it */
    ROLE_TUNABLE, /* the file's if the program's is as in its set-up, or with restore_settings */
    ROLE_LATE_TUNABLE, /* older files lack it, and restore_settings does not cover it */
};

struct field {
    const char *key;
    size_t offset;
    enum field_type type;
    enum field_role role;
    double least, most;       /* equal if anything goes, NaN included */
    const char *const *words; /* for an enum: the name of each value, then NULL */
};

/* Each ends with a NULL key. The first three describe a struct snapshot. */
extern const struct field version_fields[], run_fields[], trainer_fields[];
extern const struct field parameter_fields[], position_fields[];
extern const char *const optimizer_words[];

/* ---- fields.c: a key is `prefix` + `name` + the field's, with a dot between the last
 * two if there are both. ---- */

void fields_write(struct bundle *bundle, const char *prefix, const char *name,
                  const struct field *fields, const void *from);

/* Only the fields in which `setup` differs from `now`. */
void fields_write_setup(struct bundle *bundle, const char *prefix, const char *name,
                        const struct field *fields, const void *setup, const void *now);

/* Fails on a field that is missing or out of range. */
bool fields_read(clamp_weights *file, const char *prefix, const char *name,
                 const struct field *fields, void *to);

/* Likewise, but leaves those that are missing as they are. */
bool fields_read_setup(clamp_weights *file, const char *prefix, const char *name,
                       const struct field *fields, void *to);

struct merge {
    bool takes_tunables;
    struct listing kept, taken; /* the settings that differ */
};

/* Puts the program's settings, where they are to stay, into `read` and `setup`: the file's run as
 * it was saved and as it began. */
void fields_merge(struct merge *merge, const char *name, const struct field *fields, void *read,
                  void *setup, const void *program);

/* ---- rules.c ---- */

void checkpoint_add_rules(struct bundle *bundle, struct setup *setup); /* which may be NULL */

/* The rules that the context is to have; free them even if this fails. Those that the run began
 * with are added to `setup`. */
struct rules checkpoint_merge_rules(clamp_weights *file, struct merge *merge, struct rules *setup);

#endif
