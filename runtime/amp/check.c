#include "amp/check.h"

void check_blocks(clamp_tensor *norms, const clamp_tensor *grads, const clamp_tensor *blocks,
                  const clamp_tensor *owners)
{
    LAUNCH(norms->ctx, KERNEL("amp.cl", "amp_block_norms"), grid_teams(tensor_count(norms)),
           arg_tensor(norms), arg_tensor(grads), arg_whole(blocks), arg_whole(owners));
}

void check_judge(clamp_tensor *verdict, clamp_scaler *scaler, const clamp_tensor *norms,
                 double batches, double max_norm)
{
    LAUNCH(scaler->ctx, KERNEL("amp.cl", "amp_judge"), grid_teams(1), arg_whole(verdict),
           arg_whole(scaler->state), arg_tensor(norms), arg_int(tensor_count(norms)),
           arg_float(batches), arg_float(max_norm));
}
