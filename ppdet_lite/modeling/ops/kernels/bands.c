#include "bands.h"

static void place_taps(Grid *g, int kernel, int stride) {
    int placed = 0;
    for (int phase = 0; phase < g->phases; phase++) {
        for (int tap = 0; tap < g->taps; tap++) {
            int down = tap / kernel - kernel / 2 - phase / stride;
            int right = tap % kernel - kernel / 2 - phase % stride;
            if (down % stride || right % stride) continue;
            idx shift = down / stride * g->pitch + right / stride;
            g->reads[tap] = phase * g->plane + shift;
            g->reads_back[placed] = -shift;
            g->sorted[placed++] = tap;
        }
        g->starts[phase + 1] = placed;
    }
}

Grid make_grid(int batch, int channels, int height, int width, int out_channels, int kernel,
               int stride, idx floats, int multiple) {
    Grid g = {
        .in = {channels, height, width, stride},
        .out = {out_channels, ceil_div(height, stride), ceil_div(width, stride), 1},
        .batch = batch,
        .gap = ceil_div(kernel / 2, stride),
        .phases = stride * stride,
        .taps = kernel * kernel,
    };
    g.pitch = g.out.width + g.gap;
    g.rows = batch * (g.out.height + g.gap) - g.gap;
    idx rows_wanted = MAX(ceil_div(floats, g.pitch), 4 * g.gap);
    g.band_rows = ceil_div(g.rows, round_up(ceil_div(g.rows, rows_wanted), multiple));
    g.bands = ceil_div(g.rows, g.band_rows);
    g.margin = round_up(g.gap * (g.pitch + 1), 16);
    /* An odd number of cache lines, so that planes do not compete for the same cache sets. */
    g.plane = round_up(2 * g.margin + g.band_rows * g.pitch + OVERRUN, 16) | 16;
    place_taps(&g, kernel, stride);
    return g;
}

INLINE void split_row(float *restrict even, float *restrict odd, const float *row, idx width) {
    for (idx i = 0; i < width / 2; i++) even[i] = row[2 * i], odd[i] = row[2 * i + 1];
    if (width % 2) even[width / 2] = row[width - 1];
}

INLINE void merge_row(const float *even, const float *odd, float *restrict row, idx width) {
    for (idx i = 0; i < width / 2; i++) row[2 * i] = even[i], row[2 * i + 1] = odd[i];
    if (width % 2) row[width - 1] = even[width / 2];
}

/* Moves the band, and `halo` rows on either side of it, in one direction or the other. */
INLINE void move_band(const Grid *g, const Side *side, float *tensor, idx channel, idx band,
                      float *planes, idx halo, int reading) {
    const idx width = side->width, height = side->height, pitch = g->pitch, plane = g->plane;
    const idx top = band * g->band_rows, period = g->out.height + g->gap;
    const idx first = MAX(top - halo, 0), last = MIN(top + g->band_rows + halo, g->rows);
    for (idx image = first / period; image * period < last; image++) {
        idx from = MAX(first - image * period, 0), to = MIN(last - image * period, g->out.height);
        float *pixels = tensor + (image * side->channels + channel) * height * width;
        float *grid = planes + (image * period - top) * pitch;
        if (side->stride == 2) {
            for (idx y = 2 * from; y < MIN(2 * to, height); y++) {
                float *even = grid + y % 2 * 2 * plane + y / 2 * pitch;
                if (reading) split_row(even, even + plane, pixels + y * width, width);
                else merge_row(even, even + plane, pixels + y * width, width);
            }
            continue;
        }
        idx run = pitch == width ? to - from : 1;
        for (idx y = from; y < to; y += run) {
            if (reading) copy(grid + y * pitch, pixels + y * width, run * width);
            else copy(pixels + y * width, grid + y * pitch, run * width);
        }
    }
}

void read_band(const Grid *g, const Side *side, const float *tensor, idx channel, idx band,
               float *planes) {
    idx overwritten = g->gap == 0 && side->stride == 1 ? band_length(g, band) : 0;
    clear(planes - g->margin + overwritten, side->stride * side->stride * g->plane - overwritten);
    move_band(g, side, (float *)tensor, channel, band, planes, g->gap, 1);
}

void write_band(const Grid *g, const Side *side, float *tensor, idx channel, idx band,
                const float *planes) {
    move_band(g, side, tensor, channel, band, (float *)planes, 0, 0);
}
