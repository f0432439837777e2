/* LSTM, GRU and RNN, unrolled. The inputs of all steps go through one product. */
#include "onnx/ops/ops.h"

#include <string.h>

enum { X, W, R, BIAS, LENGTHS, FIRST_HIDDEN, FIRST_CELL, PEEPHOLES };

/* Of one direction. States are [batch, size]. */
struct recurrence {
    const struct step *step;
    int64_t size;
    clamp_tensor *weight, *bias, *peepholes; /* for the hidden state; the last two may be NULL */
    clamp_tensor *hidden, *cell;
};

struct cell {
    int gates;
    void (*advance)(struct recurrence *r, clamp_tensor *from_input);
    const char *activations[3];
};

static clamp_tensor *gates_of(const struct recurrence *r, clamp_tensor *all, int axis, int first,
                              int count)
{
    return all ? clamp_slice(all, axis, first * r->size, (first + count) * r->size, 1) : NULL;
}

static clamp_tensor *lstm_gate(const struct recurrence *r, clamp_tensor *sums, int gate)
{
    clamp_tensor *sum = gates_of(r, sums, 1, gate, 1);
    return clamp_sigmoid(
        r->peepholes ? clamp_add(sum, clamp_mul(gates_of(r, r->peepholes, 0, gate, 1), r->cell))
                     : sum);
}

static void advance_lstm(struct recurrence *r, clamp_tensor *from_input)
{
    enum { ADMIT, EMIT, KEEP, CANDIDATE };
    clamp_tensor *sums = clamp_add(from_input, clamp_linear(r->hidden, r->weight, r->bias));
    clamp_tensor *kept = clamp_mul(lstm_gate(r, sums, KEEP), r->cell),
                 *admit = lstm_gate(r, sums, ADMIT);
    r->cell = clamp_add(kept, clamp_mul(admit, clamp_tanh(gates_of(r, sums, 1, CANDIDATE, 1))));
    clamp_tensor *emit = lstm_gate(r, sums, EMIT);
    r->hidden = clamp_mul(emit, clamp_tanh(r->cell));
}

static clamp_tensor *from_hidden(const struct recurrence *r, clamp_tensor *hidden, int first,
                                 int count)
{
    clamp_tensor *weight = gates_of(r, r->weight, 0, first, count);
    return clamp_linear(hidden, weight, gates_of(r, r->bias, 0, first, count));
}

static void advance_gru(struct recurrence *r, clamp_tensor *from_input)
{
    enum { UPDATE, RESET, CANDIDATE };
    clamp_tensor *sums = from_hidden(r, r->hidden, UPDATE, 2);
    clamp_tensor *gates = clamp_sigmoid(clamp_add(gates_of(r, from_input, 1, UPDATE, 2), sums));
    clamp_tensor *reset = gates_of(r, gates, 1, RESET, 1),
                 *update = gates_of(r, gates, 1, UPDATE, 1);
    clamp_tensor *recalled = step_int(r->step, "linear_before_reset", 0)
                                 ? clamp_mul(reset, from_hidden(r, r->hidden, CANDIDATE, 1))
                                 : from_hidden(r, clamp_mul(reset, r->hidden), CANDIDATE, 1);
    clamp_tensor *candidate =
        clamp_tanh(clamp_add(gates_of(r, from_input, 1, CANDIDATE, 1), recalled));
    r->hidden = clamp_add(candidate, clamp_mul(update, clamp_sub(r->hidden, candidate)));
}

static void advance_rnn(struct recurrence *r, clamp_tensor *from_input)
{
    r->hidden = clamp_tanh(clamp_add(from_input, clamp_linear(r->hidden, r->weight, r->bias)));
}

static clamp_tensor *of_direction(const struct step *step, int input, int axis, int direction)
{
    return step->in[input] ? clamp_select(step_tensor(step, input), axis, direction) : NULL;
}

/* Fills `outputs`, [steps], and leaves the last states in the result. `x` is [steps, batch, in]. */
static struct recurrence run_direction(const struct step *step, clamp_tensor *x, int direction,
                                       clamp_tensor **outputs)
{
    const struct cell *cell = step->node->op->how;
    const int state_axis = (int)step_int(step, "layout", 0);
    const int64_t steps = tensor_dim(x, 0);
    struct recurrence r = {step, step->in[R]->shape.dims[2], of_direction(step, R, 0, direction)};
    clamp_tensor *biases = of_direction(step, BIAS, 0, direction);
    clamp_tensor *zeros = clamp_zeros(step->ctx, CLAMP_F32, CLAMP_DIMS(tensor_dim(x, 1), r.size));
    r.bias = gates_of(&r, biases, 0, cell->gates, cell->gates);
    r.peepholes = of_direction(step, PEEPHOLES, 0, direction);
    r.hidden =
        step->in[FIRST_HIDDEN] ? of_direction(step, FIRST_HIDDEN, state_axis, direction) : zeros;
    r.cell = step->in[FIRST_CELL] ? of_direction(step, FIRST_CELL, state_axis, direction) : zeros;
    clamp_tensor *weight = of_direction(step, W, 0, direction);
    clamp_tensor *from_inputs = clamp_linear(x, weight, gates_of(&r, biases, 0, 0, cell->gates));

    const bool runs_back = direction == 1 || step_is(step, "direction", "reverse");
    for (int64_t i = 0; i < steps && clamp_ok(step->ctx); i++) {
        const int64_t t = runs_back ? steps - 1 - i : i;
        const struct recurrence before = r;
        cell->advance(&r, clamp_select(from_inputs, 0, t));
        outputs[t] = r.hidden;
        if (step->in[LENGTHS]) {
            clamp_tensor *ended = clamp_compare_scalar(
                clamp_unsqueeze(step_tensor(step, LENGTHS), 1), CLAMP_LE, (double)t);
            outputs[t] = clamp_masked_fill(r.hidden, ended, 0);
            r.hidden = clamp_where(ended, before.hidden, r.hidden);
            r.cell = clamp_where(ended, before.cell, r.cell);
        }
    }
    return r;
}

static struct value *recurrent(const struct step *step)
{
    const int directions = step_is(step, "direction", "bidirectional") ? 2 : 1;
    const int batch_first = (int)step_int(step, "layout", 0);
    if (step->in[X]->shape.rank != 3 || step->in[R]->shape.rank != 3 ||
        step->in[X]->shape.dims[batch_first] == 0)
        return step_fail(step, "%s is no batch of sequences", SHAPE_TEXT(step->in[X]->shape));
    clamp_tensor *x = value_tensor(value_transpose(step->in[X], 0, batch_first));
    const int64_t steps = step->in[X]->shape.dims[batch_first];
    clamp_tensor **outputs = step_alloc(step, steps, sizeof(clamp_tensor *));
    clamp_tensor *sequences[2], *hidden[2], *cells[2];
    for (int direction = 0; direction < directions; direction++) {
        if (!outputs || !clamp_ok(step->ctx))
            return value_placeholder();
        struct recurrence last = run_direction(step, x, direction, outputs);
        sequences[direction] = clamp_stack(outputs, (int)steps, batch_first);
        hidden[direction] = last.hidden;
        cells[direction] = last.cell;
    }
    if (step_wants(step, 1))
        step->out[1] = step_result(step, clamp_stack(hidden, directions, batch_first));
    if (step_wants(step, 2))
        step->out[2] = step_result(step, clamp_stack(cells, directions, batch_first));
    return step_result(step, clamp_stack(sequences, directions, 1 + batch_first));
}

static bool has_usual_activations(const struct graph_node *node, struct text *why)
{
    const struct cell *cell = node->op->how;
    const Onnx__Attribute *given = node_attribute(node, "activations");
    for (size_t i = 0; given && i < given->n_strings; i++) {
        if (strcmp(given->strings[i], cell->activations[i % (size_t)max64(cell->gates - 1, 1)]) !=
            0) {
            text_add(why, " with the activation %.100s", given->strings[i]);
            return false;
        }
    }
    return true;
}

#define RECURRENT "hidden_size activations layout=0|1 direction=forward|reverse|bidirectional "
#define CELL(...) &(const struct cell){__VA_ARGS__}, .since = 7, .supports = has_usual_activations

const struct onnx_op onnx_recurrent_ops[] = {
    {"LSTM", recurrent, 3, 5, 2, RECURRENT "input_forget=0",
     CELL(4, advance_lstm, {"Sigmoid", "Tanh", "Tanh"})},
    {"GRU", recurrent, 3, 3, 1, RECURRENT "linear_before_reset",
     CELL(3, advance_gru, {"Sigmoid", "Tanh"})},
    {"RNN", recurrent, 3, 3, 1, RECURRENT, CELL(1, advance_rnn, {"Tanh"})},
    {0},
};
