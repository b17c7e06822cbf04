/* The layout in which a convolution is a sum of shifted copies of one flat array.
 *
 * A channel's images are stacked into one tall grid of the output's size, with `gap` zeros after
 * each row and `gap` rows of zeros after each image: they are the padding. At stride 2 the input
 * makes four such grids, its phases: even or odd rows by even or odd columns. Each tap of the
 * kernel then reads one phase at one fixed offset, so inner loops have no edges, whatever the size
 * of the images. Kernels copy in a band of rows that fits the cache, compute, and copy out.
 *
 * Kernels are square and odd, the padding is half the kernel, and the stride is 1 or 2. */
#pragma once

#include "common.h"

enum { MAX_TAPS = 7 * 7, MAX_PHASES = 4, OVERRUN = 8 * LANES };

/* The convolution's input or output, in its tensor's layout. */
typedef struct {
    idx channels, height, width;
    int stride;
} Side;

typedef struct {
    Side in, out;
    idx batch, gap;
    idx pitch;           /* floats from one row of the grid to the next */
    idx rows, band_rows; /* of the whole grid, and of each band but the last */
    idx bands;
    idx margin;          /* floats before a band's first, where the rows above it go */
    idx plane;           /* floats that hold one phase of one channel of a band */
    int phases, taps;
    idx reads[MAX_TAPS]; /* by tap: the offset into a channel's phases */
    /* The taps sorted by phase, for the input's gradient: phase p has those from starts[p] on. */
    int starts[MAX_PHASES + 1], sorted[MAX_TAPS];
    idx reads_back[MAX_TAPS]; /* by sorted tap: the offset into the output's gradient */
} Grid;

/* Bands have about `floats` floats per plane, and their number is a multiple of `multiple`. */
Grid make_grid(int batch, int channels, int height, int width, int out_channels, int kernel,
               int stride, idx floats, int multiple);

INLINE idx band_length(const Grid *g, idx band) {
    return MIN(g->band_rows, g->rows - band * g->band_rows) * g->pitch;
}

/* Copy one channel's band from a tensor to planes and back. `planes` points past the margin.
 * Loops may run up to OVERRUN floats past the band's length. */
void read_band(const Grid *g, const Side *side, const float *tensor, idx channel, idx band,
               float *planes);
void write_band(const Grid *g, const Side *side, float *tensor, idx channel, idx band,
                const float *planes);
