/* The self-test of norms, products, convolutions, pooling and attention. */
#include "selftest.h"

#include <math.h>

/* A norm's statistics, of `runs` runs of `length` numbers that start `pitch` apart. */
struct moments {
    real mean, inverse_spread;
};

static struct moments moments_of(const real *x, int runs, int length, int pitch)
{
    real sum = constant(0), squares = constant(0);
    for (int run = 0; run < runs; run++, x += pitch) {
        sum = plus(sum, sum_of(x, length, 1));
        squares = plus(squares, dot_of(x, 1, x, 1, length));
    }
    real mean = scaled(sum, 1.0 / runs / length);
    real variance = minus(scaled(squares, 1.0 / runs / length), times(mean, mean));
    return (struct moments){mean, power(plus(variance, constant(1e-5)), -0.5)};
}

static void emit_normalised(real x, struct moments moments, real weight, real bias)
{
    emit(plus(times(times(minus(x, moments.mean), moments.inverse_spread), weight), bias));
}

enum { SAMPLES = 3, CHANNELS = 5, LENGTH = 1031 };

static clamp_tensor *layer_norm(clamp_tensor **in)
{
    return clamp_layer_norm(in[0], CLAMP_DIMS(LENGTH), in[1], in[2], 1e-5);
}

static void exact_layer_norm(real **in)
{
    const real *x = in[0];
    for (int sample = 0; sample < SAMPLES; sample++, x += LENGTH) {
        struct moments moments = moments_of(x, 1, LENGTH, 0);
        for (int i = 0; i < LENGTH; i++)
            emit_normalised(x[i], moments, in[1][i], in[2][i]);
    }
}

static clamp_tensor *batch_norm(clamp_tensor **in)
{
    return clamp_batch_norm(in[0], NULL, NULL, in[1], in[2], CLAMP_BATCH_NORM_OPTS(.training = 1));
}

static void exact_batch_norm(real **in)
{
    struct moments moments[CHANNELS];
    for (int64_t c = 0; c < CHANNELS; c++)
        moments[c] = moments_of(in[0] + c * LENGTH, SAMPLES, LENGTH, CHANNELS * LENGTH);
    for (int i = 0; i < SAMPLES * CHANNELS * LENGTH; i++) {
        int c = i / LENGTH % CHANNELS;
        emit_normalised(in[0][i], moments[c], in[1][c], in[2][c]);
    }
}

static const struct op_case norms[] = {
    {"layer_norm", {{SAMPLES, LENGTH}, {LENGTH}, {LENGTH}}, layer_norm, exact_layer_norm},
    {"batch_norm",
     {{SAMPLES, CHANNELS, LENGTH}, {CHANNELS}, {CHANNELS}},
     batch_norm,
     exact_batch_norm},
    {0},
};

enum { M = 67, K = 37, N = 75 };

static clamp_tensor *linear(clamp_tensor **in)
{
    return clamp_linear(in[0], in[1], in[2]);
}

static void exact_linear(real **in)
{
    for (int64_t i = 0; i < (int64_t)M * N; i++)
        emit(plus(dot_of(in[0] + i / N * K, 1, in[1] + i % N * K, 1, K), in[2][i % N]));
}

static clamp_tensor *matmul(clamp_tensor **in)
{
    return clamp_matmul(in[0], in[1]);
}

static void exact_matmul(real **in)
{
    for (int64_t row = 0; row < (int64_t)SAMPLES * K; row++)
        for (int column = 0; column < K; column++)
            emit(dot_of(in[0] + row * M, 1, in[1] + row / K * M * K + column, K, M));
}

static const struct op_case products[] = {
    {"linear", {{M, K}, {N, K}, {N}}, linear, exact_linear},
    {"batched matmul", {{SAMPLES, K, M}, {SAMPLES, M, K}}, matmul, exact_matmul},
    {0},
};

/* Small integers have exact sums, so each element of a product that spans several tiles and blocks
 * is known to the bit. A sum kept in 16 bits would get them wrong. */
static void check_large_product(clamp_context *ctx)
{
    enum { ROWS = 261, DEPTH = 1043, COLUMNS = 269 };
    static double a[ROWS][DEPTH], b[COLUMNS][DEPTH], product[ROWS][COLUMNS];
    for (int k = 0; k < DEPTH; k++) {
        for (int row = 0; row < ROWS; row++)
            a[row][k] = round(3 + 5 * next_random());
        for (int column = 0; column < COLUMNS; column++)
            b[column][k] = round(2 + 6 * next_random());
    }
    for (clamp_dtype dtype = CLAMP_F32; dtype <= CLAMP_BF16; dtype++) {
        for (int i = 0; i < ROWS * COLUMNS; i++) {
            double sum = 0;
            for (int k = 0; k < DEPTH; k++)
                sum += a[i / COLUMNS][k] * b[i % COLUMNS][k];
            product[i / COLUMNS][i % COLUMNS] = rounded(sum, dtype);
        }
        clamp_tensor *out =
            clamp_linear(upload(ctx, dtype, CLAMP_DIMS(ROWS, DEPTH), (double *)a),
                         upload(ctx, dtype, CLAMP_DIMS(COLUMNS, DEPTH), (double *)b), NULL);
        expect_tensor(clamp_dtype_name(dtype), out, (double *)product, (int64_t)ROWS * COLUMNS, 0);
    }
}

/* 3 by 3 windows over padded images. CPUs have kernels of their own for some strides, and for
 * few planes. */
enum { IMAGES = 2, PLANES = 4, HEIGHT = 17, WIDTH = 21, FILTERS = PLANES, TAPS = 9 };
#define IMAGE_SHAPE                                                                                \
    {                                                                                              \
        IMAGES, PLANES, HEIGHT, WIDTH                                                              \
    }

static int places_in_plane(int stride)
{
    return ((HEIGHT - 1) / stride + 1) * ((WIDTH - 1) / stride + 1);
}

static void fill_window(real window[TAPS], const real *images, int plane, int place, int stride,
                        double padding)
{
    int across = (WIDTH - 1) / stride + 1;
    for (int tap = 0; tap < TAPS; tap++) {
        int y = place / across * stride + tap / 3 - 1, x = place % across * stride + tap % 3 - 1;
        bool inside = y >= 0 && y < HEIGHT && x >= 0 && x < WIDTH;
        window[tap] = inside ? images[(plane * HEIGHT + y) * WIDTH + x] : constant(padding);
    }
}

static clamp_tensor *convolve(clamp_tensor **in, int stride, int groups)
{
    return clamp_conv2d(
        in[0], in[1], in[2],
        CLAMP_CONV_OPTS(.stride = CLAMP_DIMS(stride), .padding = CLAMP_DIMS(1), .groups = groups));
}

static void exact_convolve(real **in, int stride, int groups)
{
    int filters = FILTERS, seen = PLANES / groups;
    int places = places_in_plane(stride);
    for (int i = 0; i < IMAGES * filters * places; i++) {
        int filter = i / places % filters;
        int first = i / places / filters * PLANES + filter / (filters / groups) * seen;
        real windows[PLANES * TAPS];
        for (int plane = 0; plane < seen; plane++)
            fill_window(windows + (int64_t)plane * TAPS, in[0], first + plane, i % places, stride,
                        0);
        const real *weights = in[1] + (int64_t)filter * seen * TAPS;
        emit(plus(dot_of(windows, 1, weights, 1, seen * TAPS), in[2][filter]));
    }
}

static clamp_tensor *conv(clamp_tensor **in)
{
    return convolve(in, 1, 1);
}

static void exact_conv(real **in)
{
    exact_convolve(in, 1, 1);
}

static clamp_tensor *strided(clamp_tensor **in)
{
    return convolve(in, 2, 1);
}

static void exact_strided(real **in)
{
    exact_convolve(in, 2, 1);
}

static clamp_tensor *grouped(clamp_tensor **in)
{
    return convolve(in, 1, 2);
}

static void exact_grouped(real **in)
{
    exact_convolve(in, 1, 2);
}

static clamp_tensor *depthwise(clamp_tensor **in)
{
    return convolve(in, 1, PLANES);
}

static void exact_depthwise(real **in)
{
    exact_convolve(in, 1, PLANES);
}

static const struct op_case convolutions[] = {
    {"conv2d", {IMAGE_SHAPE, {FILTERS, PLANES, 3, 3}, {FILTERS}}, conv, exact_conv},
    {"strided conv2d", {IMAGE_SHAPE, {FILTERS, PLANES, 3, 3}, {FILTERS}}, strided, exact_strided},
    {"grouped conv2d",
     {IMAGE_SHAPE, {FILTERS, PLANES / 2, 3, 3}, {FILTERS}},
     grouped,
     exact_grouped},
    {"depthwise conv2d", {IMAGE_SHAPE, {PLANES, 1, 3, 3}, {PLANES}}, depthwise, exact_depthwise},
    {0},
};

static clamp_tensor *max_pool(clamp_tensor **in)
{
    return clamp_max_pool2d(in[0], CLAMP_DIMS(3),
                            CLAMP_MAX_POOL_OPTS(.stride = CLAMP_DIMS(2), .padding = CLAMP_DIMS(1)));
}

static void exact_max_pool(real **in)
{
    for (int i = 0, places = places_in_plane(2); i < IMAGES * PLANES * places; i++) {
        real window[TAPS];
        fill_window(window, in[0], i / places, i % places, 2, -INFINITY);
        int best = 0;
        for (int tap = 1; tap < TAPS; tap++)
            best = window[tap].value > window[best].value ? tap : best;
        emit(window[best]);
    }
}

/* Of a part of the images that such windows cover exactly. */
static clamp_tensor *halve(clamp_tensor **in)
{
    clamp_tensor *even = clamp_slice(clamp_slice(in[0], 2, 1, HEIGHT, 1), 3, 1, WIDTH, 1);
    return clamp_max_pool2d(clamp_contiguous(even), CLAMP_DIMS(2), NULL);
}

static void exact_halve(real **in)
{
    for (int row = 0; row < IMAGES * PLANES * HEIGHT; row++) {
        for (int x = 1; x < WIDTH && row % HEIGHT % 2 == 1; x += 2) {
            real best = in[0][row * WIDTH + x];
            for (int tap = 1; tap < 4; tap++) {
                real other = in[0][(row + tap / 2) * WIDTH + x + tap % 2];
                best = other.value > best.value ? other : best;
            }
            emit(best);
        }
    }
}

static clamp_tensor *avg_pool(clamp_tensor **in)
{
    return clamp_avg_pool2d(in[0], CLAMP_DIMS(3), CLAMP_AVG_POOL_OPTS(.padding = CLAMP_DIMS(1)));
}

static void exact_avg_pool(real **in)
{
    for (int i = 0, places = places_in_plane(3); i < IMAGES * PLANES * places; i++) {
        real window[TAPS];
        fill_window(window, in[0], i / places, i % places, 3, 0);
        emit(scaled(sum_of(window, TAPS, 1), 1.0 / TAPS));
    }
}

static const struct op_case pooling[] = {
    {"max_pool2d", {IMAGE_SHAPE}, max_pool, exact_max_pool},
    {"2 x 2 max_pool2d", {IMAGE_SHAPE}, halve, exact_halve},
    {"avg_pool2d", {IMAGE_SHAPE}, avg_pool, exact_avg_pool},
    {0},
};

/* A CPU fuses attention unless there are as many keys as MANY_KEYS. */
enum { HEADS = 2, TOKENS = 37, SIZE = 20, MANY_KEYS = 7300 };

static void emit_attended(const real *query, const real *keys, const real *values, int count)
{
    static real weights[MANY_KEYS];
    for (int64_t i = 0; i < count; i++)
        weights[i] = scaled(dot_of(query, 1, keys + i * SIZE, 1, SIZE), 1 / sqrt(SIZE));
    real total = log_sum_exp(weights, count, 1);
    for (int i = 0; i < count; i++)
        weights[i] = exponential(minus(weights[i], total));
    for (int i = 0; i < SIZE; i++)
        emit(dot_of(weights, 1, values + i, SIZE, count));
}

static clamp_tensor *causal(clamp_tensor **in)
{
    return clamp_attention(in[0], in[1], in[2], CLAMP_ATTENTION_OPTS(.causal = 1));
}

static void exact_causal(real **in)
{
    for (int i = 0; i < HEADS * TOKENS; i++) {
        int head = i / TOKENS * TOKENS * SIZE;
        emit_attended(in[0] + (int64_t)i * SIZE, in[1] + head, in[2] + head, i % TOKENS + 1);
    }
}

static clamp_tensor *attention(clamp_tensor **in)
{
    return clamp_attention(in[0], in[1], in[2], NULL);
}

static void exact_attention(real **in)
{
    emit_attended(in[0], in[1], in[2], MANY_KEYS);
}

static const struct op_case attentions[] = {
    {"causal attention",
     {{HEADS, TOKENS, SIZE}, {HEADS, TOKENS, SIZE}, {HEADS, TOKENS, SIZE}},
     causal,
     exact_causal},
    {"long attention",
     {{1, SIZE}, {MANY_KEYS, SIZE}, {MANY_KEYS, SIZE}},
     attention,
     exact_attention},
    {0},
};

const struct row layer_rows[] = {
    {"norms", norms},
    {"matmul", products, check_large_product},
    {"convolutions", convolutions},
    {"pooling", pooling},
    {"attention", attentions},
    {0},
};
