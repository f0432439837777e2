/* Counter-based random numbers: Threefry-2x32 with 20 rounds (Salmon et al., SC 2011). It needs
 * only adds, rotations and xors, so it gives the same bits on every device. */
#ifndef CL_LIB_RANDOM_H
#define CL_LIB_RANDOM_H

/* One draw: an array of numbers, indexed by element. The host makes it with random_draw(). */
struct draw {
    unsigned key[2], number;
};

#ifdef __OPENCL_VERSION__

typedef struct {
    uvec first, second;
} random_words;

/* The words of elements i, i + 1, ... */
INLINE random_words random_at(struct draw draw, int i)
{
    const uint keys[3] = {draw.key[0], draw.key[1], 0x1bd11bdau ^ draw.key[0] ^ draw.key[1]};
    const uint turns[8] = {13, 15, 26, 6, 17, 29, 16, 24};
    uvec x = as_uvec(IOTA + i) + keys[0], y = draw.number + keys[1];
#pragma unroll
    for (int round = 0; round < 20; round++) {
        x += y;
        y = rotate(y, (uvec)turns[round % 8]) ^ x;
        if (round % 4 == 3) {
            const uint injection = round / 4 + 1;
            x += keys[injection % 3];
            y += keys[(injection + 1) % 3] + injection;
        }
    }
    random_words words = {x, y};
    return words;
}

/* In [0, 1). */
INLINE vec unit_interval(uvec word)
{
    return convert_vec(as_ivec(word >> 8)) * 0x1p-24f;
}

#endif
#endif
