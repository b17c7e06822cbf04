/* Matrix products with indirect right-hand rows: row k starts at `in + reads[k]`.
 *
 * The small matrix (weights, or their gradient) is packed as [rows / BLOCK][depth][BLOCK], and
 * `rows` is a multiple of BLOCK. Planes are `plane` floats apart. */
#pragma once

#include "common.h"

enum { BLOCK = 4 };

/* out[row][i] = bias[row] + the sum over k of packed[row][k] * in[reads[k] + i].
 * Runs up to 3 * LANES floats past `length`. */
void multiply(float *out, idx plane, idx rows, idx length, const float *packed, const float *bias,
              const float *in, const idx *reads, idx depth);

/* packed[row][k] += the sum over i of dy[row][i] * in[reads[k] + i].
 * Runs up to LANES floats past `length`, where dy must be zero. */
void accumulate_products(float *packed, const float *dy, idx plane, idx rows, idx length,
                         const float *in, const idx *reads, idx depth);
