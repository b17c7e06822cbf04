/* Shared by all kernels: vectors as wide as the instruction set, and the thread pool.
 *
 * Tensors are contiguous float32 NCHW and never empty. A NULL gradient is not computed.
 * Exported functions return 0, or 1 when they run out of memory. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))
#define INLINE static inline __attribute__((always_inline))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

typedef ptrdiff_t idx;

INLINE idx ceil_div(idx a, idx b) { return (a + b - 1) / b; }
INLINE idx round_up(idx a, idx b) { return ceil_div(a, b) * b; }

INLINE float *allocate(idx floats) {
    void *memory;
    return posix_memalign(&memory, 64, MAX(floats, 1) * sizeof(float)) ? NULL : memory;
}

INLINE void clear(float *p, idx floats) { memset(p, 0, floats * sizeof(float)); }

/* Threads. Tasks are handed to whichever thread is free, so a task's result must not depend on
 * `thread` (which is below `threads`, and is there to pick scratch memory). */

typedef void Task(const void *job, idx task, int thread);

int threads_for(idx operations);
void parallel_for(int threads, idx tasks, Task *run, const void *job);

/* Vectors */

#ifdef __AVX2__
#define LANES 8
#else
#define LANES 4
#endif

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef float vec4 __attribute__((vector_size(16)));
typedef float unaligned_vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

INLINE vec splat(float x) { return x - (vec){0}; }
INLINE vec load(const float *p) { return *(const unaligned_vec *)p; }
INLINE void store(float *p, vec v) { *(unaligned_vec *)p = v; }
INLINE vec choose(ivec mask, vec a, vec b) { return (vec)((mask & (ivec)a) | (~mask & (ivec)b)); }

#ifdef __AVX2__
#include <immintrin.h>

INLINE ivec first_lanes(int n) { return (ivec){0, 1, 2, 3, 4, 5, 6, 7} < n; }

/* The sums of four vectors. */
INLINE vec4 sum4(vec a, vec b, vec c, vec d) {
    vec ab = _mm256_unpacklo_ps(a, b) + _mm256_unpackhi_ps(a, b);
    vec cd = _mm256_unpacklo_ps(c, d) + _mm256_unpackhi_ps(c, d);
    vec all = _mm256_shuffle_ps(ab, cd, 0x44) + _mm256_shuffle_ps(ab, cd, 0xee);
    return _mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1);
}
#else
INLINE ivec first_lanes(int n) { return (ivec){0, 1, 2, 3} < n; }

INLINE vec4 sum4(vec a, vec b, vec c, vec d) {
    vec4 sums = {0};
    for (int i = 0; i < LANES; i++) sums += (vec4){a[i], b[i], c[i], d[i]};
    return sums;
}
#endif

INLINE float sum(vec v) { return sum4(v, v, v, v)[0]; }

INLINE void copy(float *to, const float *from, idx n) {
    if (n < LANES) {
        if (n & 4) memcpy(to, from, 16), to += 4, from += 4;
        if (n & 2) memcpy(to, from, 8), to += 2, from += 2;
        if (n & 1) *to = *from;
        return;
    }
    for (idx i = 0; i < n - LANES; i += LANES) store(to + i, load(from + i));
    store(to + n - LANES, load(from + n - LANES));
}

/* The same for the first n lanes; the others load as zero. */
INLINE vec load_first(const float *p, int n) {
    if (n == LANES) return load(p);
#ifdef __AVX2__
    return _mm256_maskload_ps(p, (__m256i)first_lanes(n));
#else
    return (vec){p[0], n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, 0};
#endif
}

INLINE void store_first(float *p, vec v, int n) {
    float lanes[LANES];
    if (n == LANES) store(p, v);
    else store(lanes, v), copy(p, lanes, n % LANES);
}

/* Runs the statements for each vector of `count` floats: `n` lanes at offset `i`. */
#define FOR_VECTORS(i, n, count, ...)                                               \
    do {                                                                            \
        idx i = 0, end_ = (count);                                                  \
        for (; i + LANES <= end_; i += LANES) { const int n = LANES; __VA_ARGS__; } \
        if (i < end_) { const int n = (end_ - i) % LANES; __VA_ARGS__; }            \
    } while (0)

INLINE float total(const float *p, idx count) {
    vec sums[4] = {{0}};
    for (; count >= 4 * LANES; p += 4 * LANES, count -= 4 * LANES)
        for (int j = 0; j < 4; j++) sums[j] += load(p + j * LANES);
    FOR_VECTORS(i, n, count, sums[0] += load_first(p + i, n));
    return sum(sums[0] + sums[1] + (sums[2] + sums[3]));
}
