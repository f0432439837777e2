/* The instructions of mma_ptx.h in plain OpenCL C, with the PTX manual's fragment layouts.
 * What hardware would punish only sometimes, or only with time, gives NaN here.
 *
 * A warp is 32 lanes in eight quads. Lanes show each other their registers through global memory,
 * behind barriers that do not fence local memory, so Oclgrind still sees a barrier that the kernel
 * itself lacks. Every lane of the work-group must reach each load_matrices, multiply_add and
 * exchange. */
#ifndef CL_GEMM_MMA_EMULATED_H
#define CL_GEMM_MMA_EMULATED_H

/* Each barrier that is unrolled adds to PoCL's time to compile. */
#define OVER_FRAGMENTS _Pragma("unroll 1")

/* PoCL compiles all that follows a barrier twice if it may be skipped, so this loop says that it
 * runs at least once. */
#define FOR_FRAGMENTS(i, count) OVER_FRAGMENTS for (int i = 0; i == 0 || i < (count); i++)

#define POISON 0x7fff7fffu /* two NaNs, in either type */
#define MAX_COPIES 32

/* The copies that are on their way are a ring, from number `done` to `started`. */
typedef struct {
    global uint *shown; /* the warp's: [lane][MMA_SHOWN_WORDS] */
    int started, done, groups;
    int to[MAX_COPIES], count[MAX_COPIES], group[MAX_COPIES];
    const global ushort *from[MAX_COPIES];
} machine;

INLINE void machine_start(machine *m, global uint *scratch)
{
    m->shown = scratch + get_global_id(0) / 32 * 32 * MMA_SHOWN_WORDS;
    m->started = m->done = m->groups = 0;
}

INLINE global uint *shown_by(const machine *m, int lane)
{
    return m->shown + lane * MMA_SHOWN_WORDS;
}

/* cp.async: `count` elements, then zeros, to chunks[to]. The old value is lost at once and the new
 * one comes only with the wait, which is the worst that hardware may do. */
INLINE void copy_async(machine *m, local uint4 *chunks, int to, const global ushort *from,
                       int count)
{
    chunks[to] = POISON;
    if ((size_t)from % sizeof(uint4) != 0 || m->started - m->done == MAX_COPIES)
        return;
    const int slot = m->started++ % MAX_COPIES;
    m->to[slot] = to;
    m->from[slot] = from;
    m->count[slot] = count;
    m->group[slot] = m->groups;
}

/* cp.async.commit_group: the copies since the last commit are a group, even if there are none. */
INLINE void commit_copies(machine *m)
{
    m->groups++;
}

/* cp.async.wait_group: for all but the last `pending` groups, which is at most 6. It covers this
 * lane's copies only. Other lanes' need a barrier too. */
INLINE void wait_for_copies(machine *m, local uint4 *chunks, int pending)
{
    for (; m->done < m->started && m->group[m->done % MAX_COPIES] < m->groups - pending;
         m->done++) {
        const int slot = m->done % MAX_COPIES;
        ushort elements[MMA_CHUNK];
        for (int i = 0; i < MMA_CHUNK; i++)
            elements[i] = i < m->count[slot] ? m->from[slot][i] : 0;
        chunks[m->to[slot]] = as_uint4(vload8(0, elements));
    }
}

/* The 32 banks of local memory are eight chunks wide, so a matrix is read in one go only if its
 * rows all differ modulo 8. */
INLINE uint matrix_fragment(const global uint *shown, const local uint4 *chunks, bool transpose)
{
    const int quad = local_id() % 32 / 4, pair = local_id() % 4 * 2;
    uint banks = 0, fragment = 0;
    for (int row = 0; row < 8; row++)
        banks |= 1u << shown[row * MMA_SHOWN_WORDS] % 8;
    for (int i = 0; i < 2; i++) {
        const int row = transpose ? pair + i : quad, column = transpose ? quad : pair + i;
        const local uint *words = (const local uint *)(chunks + shown[row * MMA_SHOWN_WORDS]);
        fragment |= (words[column / 2] >> column % 2 * 16 & 0xffffu) << 16 * i;
    }
    return banks == 0xffu ? fragment : POISON;
}

/* ldmatrix.x4: lanes 8i to 8i + 7 name the rows of an 8 x 8 matrix. Word i of the result is two
 * neighbours from it: lane j of quad q has columns 2j and 2j + 1 of row q. */
INLINE uint4 load_matrices(machine *m, const local uint4 *chunks, int row, bool transpose)
{
    *shown_by(m, local_id() % 32) = row;
    barrier(CLK_GLOBAL_MEM_FENCE);
    const uint4 fragments = (uint4)(matrix_fragment(shown_by(m, 0), chunks, transpose),
                                    matrix_fragment(shown_by(m, 8), chunks, transpose),
                                    matrix_fragment(shown_by(m, 16), chunks, transpose),
                                    matrix_fragment(shown_by(m, 24), chunks, transpose));
    barrier(CLK_GLOBAL_MEM_FENCE);
    return fragments;
}

INLINE vec widen_words(uint low, uint high, int dtype)
{
    return widen16(as_ushort4((uint2)(low, high)), dtype);
}

/* mma.m16n8k16: c + a @ b, for a of 16 x 16 and b of 16 x 8. Lane j of quad q has terms 2j and
 * 2j + 1 in its first words, and 2j + 8 and 2j + 9 in its last: of rows q and q + 8 of a in turn,
 * and of column q of b. Of c it has columns 2j and 2j + 1, in row q and then in row q + 8. */
INLINE float4 multiply_add(machine *m, uint4 a, uint2 b, float4 c, int dtype)
{
    const int lane = local_id() % 32, quad = lane / 4, column = lane % 4 * 2;
    vstore4(a, 0, shown_by(m, lane));
    vstore2(b, 2, shown_by(m, lane));
    barrier(CLK_GLOBAL_MEM_FENCE);
    for (int j = 0; j < 4; j++) {
        const global uint *rows = shown_by(m, 4 * quad + j);
        const global uint *even = shown_by(m, 4 * column + j),
                          *odd = shown_by(m, 4 * column + 4 + j);
        const vec upper = widen_words(rows[0], rows[2], dtype);
        const vec lower = widen_words(rows[1], rows[3], dtype);
        const vec left = widen_words(even[4], even[5], dtype);
        const vec right = widen_words(odd[4], odd[5], dtype);
        c += (float4)(vec_sum(upper * left), vec_sum(upper * right), vec_sum(lower * left),
                      vec_sum(lower * right));
    }
    barrier(CLK_GLOBAL_MEM_FENCE);
    return c;
}

/* shfl.bfly: the v of the lane whose number differs in these bits. */
INLINE float2 exchange(machine *m, float2 v, int bits)
{
    vstore2(as_uint2(v), 0, shown_by(m, local_id() % 32));
    barrier(CLK_GLOBAL_MEM_FENCE);
    v = as_float2(vload2(0, shown_by(m, local_id() % 32 ^ bits)));
    barrier(CLK_GLOBAL_MEM_FENCE);
    return v;
}

/* cvt.rn: two values in one word, the first in its low half. */
INLINE uint narrow_pair(float2 v, int dtype)
{
    return as_uint2(narrow16(v.xyxy, dtype)).x;
}

/* ex2.approx: to about 2^-22, and zero for a subnormal result. */
INLINE float quick_exp2(float x)
{
    return x < -126.0f ? 0.0f : exp2(x);
}

#endif
