/* The self-test of elementwise ops, reductions, indexing and losses. */
#include "selftest.h"

#include <math.h>

/* Rows are longer than a GPU team's 1024 elements, and start at every alignment. */
enum { ROWS = 5, LENGTH = 1031, COUNT = ROWS * LENGTH };

#define FOR_LINE(x, first) for (const real *x = (first); x < (first) + COUNT; x += LENGTH)

static clamp_tensor *arithmetic(clamp_tensor **in)
{
    return clamp_add(clamp_mul(in[0], in[1]), in[2]);
}

static void exact_arithmetic(real **in)
{
    for (int i = 0; i < COUNT; i++)
        emit(plus(times(in[0][i], in[1][i % LENGTH]), in[2][i / LENGTH]));
}

static clamp_tensor *gelu(clamp_tensor **in)
{
    return clamp_gelu(clamp_transpose(in[0], 0, 1));
}

static void exact_gelu(real **in)
{
    for (int i = 0; i < COUNT; i++) {
        real x = in[0][i % ROWS * LENGTH + i / ROWS];
        double density = exp(-x.value * x.value / 2) / sqrt(2 * M_PI);
        emit(times(x, derived(x, erfc(-x.value / M_SQRT2) / 2, density)));
    }
}

static clamp_tensor *choice(clamp_tensor **in)
{
    return clamp_where(clamp_compare(in[0], CLAMP_LT, in[1]), in[0], clamp_tanh(in[1]));
}

static void exact_choice(real **in)
{
    for (int i = 0; i < COUNT; i++) {
        double y = tanh(in[1][i].value);
        emit(in[0][i].value < in[1][i].value ? in[0][i] : derived(in[1][i], y, 1 - y * y));
    }
}

static const struct op_case elementwise[] = {
    {"mul and add", {{ROWS, LENGTH}, {LENGTH}, {ROWS, 1}}, arithmetic, exact_arithmetic},
    {"gelu of a transpose", {{ROWS, LENGTH}}, gelu, exact_gelu},
    {"compare, tanh and where", {{COUNT}, {COUNT}}, choice, exact_choice},
    {0},
};

static clamp_tensor *row_sums(clamp_tensor **in)
{
    return clamp_sum(in[0], CLAMP_DIMS(1), false);
}

static void exact_row_sums(real **in)
{
    FOR_LINE (x, in[0])
        emit(sum_of(x, LENGTH, 1));
}

static clamp_tensor *column_means(clamp_tensor **in)
{
    return clamp_mean(in[0], CLAMP_DIMS(0), false);
}

static void exact_column_means(real **in)
{
    for (int i = 0; i < ROWS; i++)
        emit(scaled(sum_of(in[0] + i, LENGTH, ROWS), 1.0 / LENGTH));
}

static clamp_tensor *logsumexp(clamp_tensor **in)
{
    return clamp_logsumexp(in[0], CLAMP_DIMS(1), false);
}

static void exact_logsumexp(real **in)
{
    FOR_LINE (x, in[0])
        emit(log_sum_exp(x, LENGTH, 1));
}

static const struct op_case reductions[] = {
    {"sum", {{ROWS, LENGTH}}, row_sums, exact_row_sums},
    {"mean", {{LENGTH, ROWS}}, column_means, exact_column_means},
    {"logsumexp", {{ROWS, LENGTH}}, logsumexp, exact_logsumexp},
    {0},
};

static clamp_tensor *softmax(clamp_tensor **in)
{
    return clamp_softmax(in[0], 1);
}

static void exact_softmax(real **in)
{
    FOR_LINE (x, in[0]) {
        real total = log_sum_exp(x, LENGTH, 1);
        for (int i = 0; i < LENGTH; i++)
            emit(exponential(minus(x[i], total)));
    }
}

static clamp_tensor *normalize(clamp_tensor **in)
{
    return clamp_normalize(in[0], 1, 1e-12);
}

static void exact_normalize(real **in)
{
    FOR_LINE (x, in[0]) {
        real factor = power(dot_of(x, 1, x, 1, LENGTH), -0.5);
        for (int i = 0; i < LENGTH; i++)
            emit(times(x[i], factor));
    }
}

static const struct op_case lines[] = {
    {"softmax", {{ROWS, LENGTH}}, softmax, exact_softmax},
    {"normalize", {{ROWS, LENGTH}}, normalize, exact_normalize},
    {0},
};

static const int32_t tokens[] = {4, 0, 4, 2, 4, 1}, labels[ROWS] = {0, 1030, 517, 1024, 3};

static clamp_tensor *embedding(clamp_tensor **in)
{
    clamp_context *ctx = clamp_tensor_context(in[0]);
    return clamp_embedding(clamp_from_host(ctx, CLAMP_I32, CLAMP_DIMS(COUNT_OF(tokens)), tokens),
                           in[0], NULL);
}

static void exact_embedding(real **in)
{
    for (size_t token = 0; token < COUNT_OF(tokens); token++)
        for (int i = 0; i < LENGTH; i++)
            emit(in[0][tokens[token] * LENGTH + i]);
}

static clamp_tensor *concat(clamp_tensor **in)
{
    return clamp_concat(in, 2, 1);
}

static void exact_concat(real **in)
{
    for (int row = 0; row < ROWS; row++)
        for (int i = 0; i <= LENGTH; i++)
            emit(i < LENGTH ? in[0][row * LENGTH + i] : in[1][row]);
}

static const struct op_case indexing[] = {
    {"embedding", {{ROWS, LENGTH}}, embedding, exact_embedding},
    {"concat", {{ROWS, LENGTH}, {ROWS, 1}}, concat, exact_concat},
    {0},
};

static clamp_tensor *cross_entropy(clamp_tensor **in)
{
    clamp_context *ctx = clamp_tensor_context(in[0]);
    return clamp_cross_entropy(in[0], clamp_from_host(ctx, CLAMP_I32, CLAMP_DIMS(ROWS), labels),
                               NULL);
}

static void exact_cross_entropy(real **in)
{
    real losses[ROWS];
    int row = 0;
    FOR_LINE (x, in[0]) {
        losses[row] = minus(log_sum_exp(x, LENGTH, 1), x[labels[row]]);
        row++;
    }
    emit(scaled(sum_of(losses, ROWS, 1), 1.0 / ROWS));
}

static clamp_tensor *mse_loss(clamp_tensor **in)
{
    return clamp_mse_loss(in[0], in[1], CLAMP_LOSS_OPTS(.reduction = CLAMP_REDUCE_SUM));
}

static void exact_mse_loss(real **in)
{
    real total = constant(0);
    for (int i = 0; i < COUNT; i++)
        total = plus(total, power(minus(in[0][i], in[1][i]), 2));
    emit(total);
}

static const struct op_case losses[] = {
    {"cross_entropy", {{ROWS, LENGTH}}, cross_entropy, exact_cross_entropy},
    {"mse_loss", {{COUNT}, {COUNT}}, mse_loss, exact_mse_loss},
    {0},
};

const struct row op_rows[] = {
    {"elementwise", elementwise}, {"reductions", reductions}, {"softmax", lines},
    {"indexing", indexing},       {"losses", losses},         {0},
};
