/* Shared by the host and the kernels: the lines along one axis of a contiguous tensor.
 *
 * If the axis is the innermost, a line is a row, and a work-group shares it. Otherwise each element
 * of a vector follows a line of its own, so loads are contiguous either way. What belongs to a
 * line, such as its sum, is therefore a vector: for a row, one value repeated. */
#ifndef CL_NORM_LINES_H
#define CL_NORM_LINES_H

/* The tensor is [outer][length][inner], and has outer * inner lines. */
struct lines {
    int outer, length, inner;
};

#ifdef __OPENCL_VERSION__

/* One work-item's share. */
typedef struct {
    bool is_row;
    int index; /* of its first line */
    int length, begin, end, step, width;
} line;

INLINE line row_at(int row, int length)
{
    const int start = row * length;
    line at = {true, row, length, start + local_id() * WIDTH, start + length, LOCAL_SIZE * WIDTH,
               WIDTH};
    return at;
}

INLINE line locate_line(struct lines lines)
{
    if (lines.inner == 1)
        return row_at(group_id(), lines.length);
    const int groups = (lines.inner - 1) / (LOCAL_SIZE * WIDTH) + 1, block = group_id() / groups;
    const int column = ((group_id() - block * groups) * LOCAL_SIZE + local_id()) * WIDTH;
    const int size = lines.length * lines.inner;
    line at = {false,
               block * lines.inner + column,
               lines.length,
               block * size + column,
               (block + 1) * size,
               lines.inner,
               clamp(lines.inner - column, 0, WIDTH)};
    return at;
}

/* Steps i through the tensor along the line; n is how many of the vector's elements exist. */
#define FOR_LINE(i, n, at)                                                                         \
    for (int i = at.begin, n; (n = min(at.width, at.end - i)) > 0; i += min(at.step, at.end - i))

/* From and to a tensor with an element for each line. */
INLINE vec load_per_line(tensor t, int index, line at)
{
    return load_strided(t, index, !at.is_row, at.width);
}

INLINE void store_per_line(tensor t, line at, vec v)
{
    if (!at.is_row)
        store(t, at.index, at.width, v);
    else if (local_id() == 0)
        store1(t, at.index, v.s0);
}

/* A sum in two levels, so that a long line loses little to rounding. Starts as {0}. */
typedef struct {
    vec recent, earlier;
    int terms;
} blocked_sum;

INLINE void blocked_add(blocked_sum *sum, vec v)
{
    sum->recent += v;
    if ((++sum->terms & 127) == 0) {
        sum->earlier += sum->recent;
        sum->recent = 0.0f;
    }
}

/* Every work-item must reach this and the functions below. */
INLINE vec line_sum(local float *scratch, line at, blocked_sum sum)
{
    const vec v = sum.earlier + sum.recent;
    const float row_sum = group_sum(scratch, vec_sum(v));
    return at.is_row ? (vec)row_sum : v;
}

INLINE vec line_max(local float *scratch, line at, tensor x)
{
    vec most = -INFINITY;
    FOR_LINE (i, n, at) {
        const vec v = first_n(load(x, i, n), n, -INFINITY);
        most = MAX_KEEPING_NAN(most, v);
    }
    const float row_max = group_max(scratch, vec_max(most));
    return at.is_row ? (vec)row_max : most;
}

typedef struct {
    vec mean;
    vec stddev; /* the root of the mean squared distance from `mean` */
} moments;

/* Unless `centred`, the mean is taken to be 0. */
INLINE moments line_moments(local float *scratch, line at, tensor x, bool centred)
{
    const float length = at.length;
    blocked_sum values = {0}, distances = {0}, squares = {0}, rescaled = {0};
    if (centred)
        FOR_LINE (i, n, at)
            blocked_add(&values, load(x, i, n));
    const vec rough_mean = line_sum(scratch, at, values) / length;

    /* The mean distance is the rounding error of the first pass. */
    FOR_LINE (i, n, at) {
        const vec distance = first_n(load(x, i, n) - rough_mean, n, 0.0f);
        blocked_add(&distances, distance);
        blocked_add(&squares, distance * distance);
    }
    const vec mean_distance = line_sum(scratch, at, distances) / length;
    const vec error = centred ? mean_distance : (vec)0.0f, mean = rough_mean + error;
    const vec square = line_sum(scratch, at, squares) / length;
    const vec corrected = square - error * error;
    const vec variance = corrected < 0.0f ? (vec)0.0f : corrected;

    /* Squares that left fp32's range are taken again, in other units. */
    const vec unit = non_finite(square)   ? (vec)0x1p-80f
                     : square < 0x1p-100f ? (vec)0x1p80f
                                          : (vec)1.0f;
    if (any(unit != 1.0f)) {
        FOR_LINE (i, n, at) {
            const vec distance = first_n(load(x, i, n) - mean, n, 0.0f) * unit;
            blocked_add(&rescaled, distance * distance);
        }
    }
    const vec rescaled_variance = line_sum(scratch, at, rescaled) / length;
    moments result = {mean, sqrt(unit != 1.0f ? rescaled_variance : variance) / unit};
    return result;
}

#endif
#endif
