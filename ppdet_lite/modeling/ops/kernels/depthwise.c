/* Convolution with one filter per channel. Each task handles one channel. */
#include "bands.h"

enum { BAND_FLOATS = 2048, WIDTH = OVERRUN / LANES };

typedef struct {
    Grid grid;
    const float *x, *weight, *bias, *dy;
    float *y, *dx, *dweight, *dbias, *scratch;
} Job;

static idx scratch_size(const Grid *g) { return (g->phases + 1) * g->plane; }

/* out[i] = bias + the sum over taps of weight[tap] * in[reads[tap] + i] */
static void filter(float *out, const float *in, idx length, const idx *reads, const float *weight,
                   int taps, float bias) {
    for (idx i = 0; i < length; i += WIDTH * LANES) {
        vec sums[WIDTH];
        for (int j = 0; j < WIDTH; j++) sums[j] = splat(bias);
        for (int tap = 0; tap < taps; tap++) {
            const float *shifted = in + reads[tap] + i;
            for (int j = 0; j < WIDTH; j++) sums[j] += weight[tap] * load(shifted + j * LANES);
        }
        for (int j = 0; j < WIDTH; j++) store(out + i + j * LANES, sums[j]);
    }
}

/* sums[tap] += the sum over i of dy[i] * in[reads[tap] + i], for `taps` taps at once */
INLINE void correlate(float *sums, const float *dy, const float *in, idx length, const idx *reads,
                      const int taps) {
    vec totals[9] = {{0}};
    for (idx i = 0; i < length; i += LANES)
        for (int tap = 0; tap < taps; tap++) totals[tap] += load(dy + i) * load(in + reads[tap] + i);
    for (int tap = 0; tap < taps; tap++) sums[tap] += sum(totals[tap]);
}

static void forward(const void *arguments, idx channel, int thread) {
    const Job *job = arguments;
    const Grid *g = &job->grid;
    float *out = job->scratch + thread * scratch_size(g) + g->margin, *in = out + g->plane;
    for (idx band = 0; band < g->bands; band++) {
        read_band(g, &g->in, job->x, channel, band, in);
        filter(out, in, band_length(g, band), g->reads, job->weight + channel * g->taps, g->taps,
               job->bias ? job->bias[channel] : 0);
        write_band(g, &g->out, job->y, channel, band, out);
    }
}

static void backward(const void *arguments, idx channel, int thread) {
    const Job *job = arguments;
    const Grid *g = &job->grid;
    float *dy = job->scratch + thread * scratch_size(g) + g->margin, *in = dy + g->plane;
    float weight[MAX_TAPS], dweight[MAX_TAPS] = {0}, dbias = 0;
    for (int i = 0; i < g->taps; i++) weight[i] = job->weight[channel * g->taps + g->sorted[i]];

    for (idx band = 0; band < g->bands; band++) {
        idx length = band_length(g, band);
        read_band(g, &g->out, job->dy, channel, band, dy);
        if (job->dx) {
            for (int phase = 0; phase < g->phases; phase++) {
                int start = g->starts[phase];
                filter(in + phase * g->plane, dy, length, g->reads_back + start, weight + start,
                       g->starts[phase + 1] - start, 0);
            }
            write_band(g, &g->in, job->dx, channel, band, in);
        }
        clear(dy + length, LANES); /* The next band's row must not count twice. */
        if (job->dbias) dbias += total(dy, length);
        if (job->dweight) {
            read_band(g, &g->in, job->x, channel, band, in);
            /* An odd square is one more than a multiple of eight. */
            correlate(dweight, dy, in, length, g->reads, 9);
            for (int tap = 9; tap < g->taps; tap += 8)
                correlate(dweight + tap, dy, in, length, g->reads + tap, 8);
        }
    }
    if (job->dweight) copy(job->dweight + channel * g->taps, dweight, g->taps);
    if (job->dbias) job->dbias[channel] = dbias;
}

static int run(Job *job, Task *task) {
    const Grid *g = &job->grid;
    int threads = threads_for(g->in.channels * g->rows * g->pitch * g->phases);
    if (!(job->scratch = allocate(threads * scratch_size(g)))) return 1;
    parallel_for(threads, g->in.channels, task, job);
    free(job->scratch);
    return 0;
}

EXPORT int depthwise_forward(const float *x, const float *weight, const float *bias, float *y,
                             int batch, int channels, int height, int width, int out_channels,
                             int kernel, int stride) {
    Grid g = make_grid(batch, channels, height, width, out_channels, kernel, stride, BAND_FLOATS, 1);
    return run(&(Job){g, .x = x, .weight = weight, .bias = bias, .y = y}, forward);
}

EXPORT int depthwise_backward(const float *x, const float *weight, const float *dy, float *dx,
                              float *dweight, float *dbias, int batch, int channels, int height,
                              int width, int out_channels, int kernel, int stride) {
    Grid g = make_grid(batch, channels, height, width, out_channels, kernel, stride, BAND_FLOATS, 1);
    Job job = {g, .x = x, .weight = weight, .dy = dy, .dx = dx, .dweight = dweight, .dbias = dbias};
    return run(&job, backward);
}
