#include "matrix.h"

/* BLOCK x SPAN sums and their operands fill the sixteen vector registers. */
enum { SPAN = 3, DEPTH_IN_L1 = 144, DEPTH_IN_L2 = 96 };

/* Stops the compiler from loading a vector again for each use of it. */
#ifdef __x86_64__
#define KEEP_IN_REGISTER(v) __asm__("" : "+x"(v))
#else
#define KEEP_IN_REGISTER(v)
#endif

INLINE void multiply_tile(float *out, idx plane, const float *packed, const float *start,
                          const float *in, const idx *reads, idx depth) {
    vec sums[BLOCK][SPAN];
    for (int r = 0; r < BLOCK; r++)
        for (int j = 0; j < SPAN; j++)
            sums[r][j] = start ? splat(start[r]) : load(out + r * plane + j * LANES);
#pragma GCC unroll 2
    for (idx k = 0; k < depth; k++) {
        vec row[SPAN];
        for (int j = 0; j < SPAN; j++) row[j] = load(in + reads[k] + j * LANES);
        for (int r = 0; r < BLOCK; r++)
            for (int j = 0; j < SPAN; j++) sums[r][j] += packed[k * BLOCK + r] * row[j];
    }
    for (int r = 0; r < BLOCK; r++)
        for (int j = 0; j < SPAN; j++) store(out + r * plane + j * LANES, sums[r][j]);
}

void multiply(float *out, idx plane, idx rows, idx length, const float *packed, const float *bias,
              const float *in, const idx *reads, idx depth) {
    static const float zeros[BLOCK];
    idx parts = MAX(ceil_div(depth, DEPTH_IN_L1), 1);
    for (idx part = 0; part < parts; part++) {
        idx k = depth * part / parts, count = depth * (part + 1) / parts - k;
        for (idx i = 0; i < length; i += SPAN * LANES)
            for (idx row = 0; row < rows; row += BLOCK)
                multiply_tile(out + row * plane + i, plane, packed + row * depth + k * BLOCK,
                              part ? NULL : bias ? bias + row : zeros, in + i, reads + k, count);
    }
}

INLINE void accumulate_tile(float *packed, const float *dy, idx plane, idx length, const float *in,
                            const idx *reads, const int span) {
    vec sums[SPAN][BLOCK] = {{{0}}};
    for (idx i = 0; i < length; i += LANES) {
        vec row[SPAN];
        for (int j = 0; j < span; j++) row[j] = load(in + reads[j] + i);
        for (int r = 0; r < BLOCK; r++) {
            vec gradient = load(dy + r * plane + i);
            KEEP_IN_REGISTER(gradient);
            for (int j = 0; j < span; j++) sums[j][r] += gradient * row[j];
        }
    }
    for (int j = 0; j < span; j++)
        ((vec4 *)packed)[j] += sum4(sums[j][0], sums[j][1], sums[j][2], sums[j][3]);
}

void accumulate_products(float *packed, const float *dy, idx plane, idx rows, idx length,
                         const float *in, const idx *reads, idx depth) {
    for (idx first = 0; first < depth; first += DEPTH_IN_L2) {
        idx last = MIN(first + DEPTH_IN_L2, depth);
        for (idx row = 0; row < rows; row += BLOCK) {
            float *sums = packed + row * depth;
            const float *block = dy + row * plane;
            idx k = first;
            for (; k + SPAN <= last; k += SPAN)
                accumulate_tile(sums + k * BLOCK, block, plane, length, in, reads + k, SPAN);
            for (; k < last; k++)
                accumulate_tile(sums + k * BLOCK, block, plane, length, in, reads + k, 1);
        }
    }
}
