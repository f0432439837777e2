/* Shared by the host and the kernels: the losses of cl/loss/pointwise.cl. */
#ifndef CL_LOSS_KINDS_H
#define CL_LOSS_KINDS_H

enum loss_kind { LOSS_MSE, LOSS_L1, LOSS_HUBER, LOSS_BCE, LOSS_BCE_WITH_LOGITS };

#endif
