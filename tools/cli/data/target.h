/* What a model's output is compared with, and how. */
#ifndef CLI_TARGET_H
#define CLI_TARGET_H

#include "dataset.h"

#define LOSSES "mse|cross-entropy|bce"
enum loss_kind { LOSS_IS_OUTPUT = -1, LOSS_MSE, LOSS_CROSS_ENTROPY, LOSS_BCE };

/* Checks the target against the shape of one example's output, and gives it the type and shape that
 * the loss takes. If the classes could be on either axis, they stay on data->class_axis. */
bool dataset_fit_target(struct dataset *data, enum loss_kind loss, clamp_dims output);

/* The mean over a batch. */
clamp_tensor *target_loss(const struct dataset *data, enum loss_kind loss, clamp_tensor *output,
                          clamp_tensor *targets);

struct score {
    double right, labels;
};

/* How many labels are the first of their highest logits, with no NaN among those. The logits are of
 * the examples from `first` on. */
struct score score_logits(const struct dataset *data, int64_t first, const clamp_tensor *logits);

#endif
