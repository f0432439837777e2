/* Acting on one batch's diagnoses, of which each rank may have its own. */
#ifndef TRAIN_CONSENSUS_H
#define TRAIN_CONSENSUS_H

#include "train/trainer.h"

/* Pins are of no use to a batch that another rank must drop. A rank that finds nothing may only
 * have needed a lower scale. */
enum severity { HEALTHY, TOLERABLE, UNEXPLAINED, CURABLE, INCURABLE, FATAL };

enum severity severity_of(const struct diagnosis *diagnosis);

/* Collective. Announces the worst diagnosis, and gives a reference to it; NULL if no rank has one,
 * or after an error. If it is curable, every rank's pins are set, and each rank that adds some is
 * heard. `own` may be NULL. */
struct diagnosis *act_on_worst(clamp_trainer *trainer, struct diagnosis *own);

#endif
