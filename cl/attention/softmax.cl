/* The softmax between attention's two GEMMs. A work-group takes one query's row. */
#include "attention/rows.h"

kernel void attention_weights(TENSOR(weights), TENSOR(dropped), global float *scores, TENSOR(mask),
                              struct matrices mask_layout, struct score_rows rows)
{
    OPEN(weights);
    OPEN(dropped);
    OPEN(mask);
    GROUP_SCRATCH;
    const int start = group_id() * rows.keys;
    softmax_row(SCRATCH, advance(weights, start), advance(dropped, start),
                as_tensor(scores + start), mask, &mask_layout, &rows, group_id());
}

kernel void attention_score_grads(TENSOR(out), TENSOR(dropped), global float *grads,
                                  TENSOR(weights), struct score_rows rows)
{
    OPEN(out);
    OPEN(dropped);
    OPEN(weights);
    GROUP_SCRATCH;
    const int start = group_id() * rows.keys;
    softmax_row_backward(SCRATCH, advance(out, start), advance(dropped, start),
                         as_tensor(grads + start), advance(weights, start), &rows, group_id());
}
