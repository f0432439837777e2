/* Attention's steps between products that matmul does. A team takes one query's row. */
#include "attention/rows.h"

kernel void attention_weigh(TENSOR(weights), TENSOR(dropped), global float *scores, TENSOR(mask),
                            struct matrices mask_layout, struct score_rows rows)
{
    OPEN(weights);
    OPEN(dropped);
    OPEN(mask);
    TEAM_MEMORY;
    const int start = team_index() * rows.keys;
    weigh_row(TEAM, advance(weights, start), advance(dropped, start), as_tensor(scores + start),
              mask, &mask_layout, &rows, team_index());
}

kernel void attention_backward(TENSOR(out), TENSOR(dropped), global float *grads, TENSOR(weights),
                               struct score_rows rows)
{
    OPEN(out);
    OPEN(dropped);
    OPEN(weights);
    TEAM_MEMORY;
    const int start = team_index() * rows.keys;
    unweigh_row(TEAM, advance(out, start), advance(dropped, start), as_tensor(grads + start),
                advance(weights, start), &rows, team_index());
}
