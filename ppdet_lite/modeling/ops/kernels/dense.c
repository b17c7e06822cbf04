/* Convolution over all channels, as matrix products that read shifted planes: no im2col. */
#include "bands.h"
#include "matrix.h"

enum { BAND_FLOATS = 512 };

typedef struct {
    Grid grid;
    int threads;
    idx in_rows, out_rows; /* the channels, rounded up to whole blocks */
    idx depth;             /* input channels x taps */
    idx shards;            /* the backward pass sums each shard of the bands on its own */
    const float *x, *weight, *dy;
    float *y, *dx, *dweight;
    float *planes, *packed, *bias, *sums;
    idx *reads, *reads_back;
} Job;

static idx planes_size(const Job *job) {
    return (job->out_rows + job->in_rows * job->grid.phases) * job->grid.plane;
}

static float *out_planes(const Job *job, int thread) {
    return job->planes + thread * planes_size(job) + job->grid.margin;
}

static float *in_planes(const Job *job, int thread) {
    return out_planes(job, thread) + job->out_rows * job->grid.plane;
}

/* One shard's gradients: the weight's, packed, then the bias's. */
static idx sums_size(const Job *job) { return job->out_rows * (job->depth + 1); }

static void read_input(const Job *job, idx band, float *in) {
    const Grid *g = &job->grid;
    for (idx c = 0; c < g->in.channels; c++)
        read_band(g, &g->in, job->x, c, band, in + c * g->phases * g->plane);
}

static void pack_weight(const void *arguments, idx block, int thread) {
    const Job *job = arguments;
    const float *rows[BLOCK]; /* Rows past the last repeat it; their results are dropped. */
    for (int r = 0; r < BLOCK; r++)
        rows[r] = job->weight + MIN(block * BLOCK + r, job->grid.out.channels - 1) * job->depth;
    float *restrict packed = job->packed + block * BLOCK * job->depth;
    for (idx k = 0; k < job->depth; k++)
        for (int r = 0; r < BLOCK; r++) packed[k * BLOCK + r] = rows[r][k];
}

/* For each phase, a matrix of input channels by (output channel, tap of that phase). */
static void pack_transposed_weight(const void *arguments, idx block, int thread) {
    const Job *job = arguments;
    const Grid *g = &job->grid;
    idx columns[BLOCK];
    for (int r = 0; r < BLOCK; r++) columns[r] = MIN(block * BLOCK + r, g->in.channels - 1) * g->taps;
    for (int phase = 0; phase < g->phases; phase++) {
        int start = g->starts[phase], end = g->starts[phase + 1];
        float *packed =
            job->packed + (start * job->in_rows + block * BLOCK * (end - start)) * g->out.channels;
        for (idx o = 0; o < g->out.channels; o++)
            for (int i = start; i < end; i++)
                for (int r = 0; r < BLOCK; r++)
                    *packed++ = job->weight[o * job->depth + columns[r] + g->sorted[i]];
    }
}

static void forward(const void *arguments, idx band, int thread) {
    const Job *job = arguments;
    const Grid *g = &job->grid;
    float *in = in_planes(job, thread), *out = out_planes(job, thread);
    read_input(job, band, in);
    multiply(out, g->plane, job->out_rows, band_length(g, band), job->packed, job->bias, in,
             job->reads, job->depth);
    for (idx o = 0; o < g->out.channels; o++)
        write_band(g, &g->out, job->y, o, band, out + o * g->plane);
}

static void input_gradient(const Job *job, idx band, const float *dy, float *dx) {
    const Grid *g = &job->grid;
    for (int phase = 0; phase < g->phases; phase++) {
        idx k = g->starts[phase] * g->out.channels;
        multiply(dx + phase * g->plane, g->phases * g->plane, job->in_rows, band_length(g, band),
                 job->packed + k * job->in_rows, NULL, dy, job->reads_back + k,
                 g->starts[phase + 1] * g->out.channels - k);
    }
    for (idx c = 0; c < g->in.channels; c++)
        write_band(g, &g->in, job->dx, c, band, dx + c * g->phases * g->plane);
}

static void backward(const void *arguments, idx shard, int thread) {
    const Job *job = arguments;
    const Grid *g = &job->grid;
    float *in = in_planes(job, thread), *dy = out_planes(job, thread);
    float *dweight = job->sums + shard * sums_size(job), *dbias = dweight + job->out_rows * job->depth;
    clear(dweight, sums_size(job));
    clear(dy - g->margin + g->out.channels * g->plane, (job->out_rows - g->out.channels) * g->plane);

    for (idx band = g->bands * shard / job->shards; band < g->bands * (shard + 1) / job->shards; band++) {
        idx length = band_length(g, band);
        for (idx o = 0; o < g->out.channels; o++)
            read_band(g, &g->out, job->dy, o, band, dy + o * g->plane);
        if (job->dx) input_gradient(job, band, dy, in);
        for (idx o = 0; o < g->out.channels; o++) {
            clear(dy + o * g->plane + length, LANES); /* The next band's row must not count twice. */
            if (job->bias) dbias[o] += total(dy + o * g->plane, length);
        }
        if (!job->dweight) continue;
        read_input(job, band, in);
        accumulate_products(dweight, dy, g->plane, job->out_rows, length, in, job->reads, job->depth);
    }
}

static void collect_weight_gradient(const void *arguments, idx block, int thread) {
    const Job *job = arguments;
    float *packed = job->sums + block * BLOCK * job->depth;
    for (idx shard = 1; shard < job->shards; shard++)
        for (idx i = 0; i < BLOCK * job->depth; i++) packed[i] += packed[shard * sums_size(job) + i];
    for (idx o = block * BLOCK; o < MIN((block + 1) * BLOCK, job->grid.out.channels); o++)
        for (idx k = 0; k < job->depth; k++)
            job->dweight[o * job->depth + k] = packed[k * BLOCK + o % BLOCK];
}

static int release(Job *job, int status) {
    free(job->planes), free(job->packed), free(job->sums), free(job->reads);
    return status;
}

static int prepare(Job *job, int batch, int channels, int height, int width, int out_channels,
                   int kernel, int stride) {
    idx depth = (idx)channels * kernel * kernel, pixels = (idx)batch * height * width / stride / stride;
    int threads = threads_for(pixels * depth * out_channels / (2 * LANES));
    int busy = MIN(threads, 1 + pixels / (6 * LANES)); /* Shorter bands would be mostly overrun. */
    Grid *g = &job->grid;
    *g = make_grid(batch, channels, height, width, out_channels, kernel, stride, BAND_FLOATS, busy);
    job->threads = job->shards = MIN(threads, g->bands);
    job->depth = depth;
    job->in_rows = round_up(channels, BLOCK);
    job->out_rows = round_up(out_channels, BLOCK);
    job->planes = allocate(job->threads * planes_size(job));
    job->packed = allocate(job->out_rows * job->in_rows * g->taps);
    job->sums = allocate(job->dy ? job->shards * sums_size(job) : job->out_rows);
    job->reads = malloc((depth + out_channels * g->taps) * sizeof(idx));
    if (!job->planes || !job->packed || !job->sums || !job->reads) return release(job, 1);

    idx *read = job->reads;
    for (idx c = 0; c < channels; c++)
        for (int tap = 0; tap < g->taps; tap++) *read++ = c * g->phases * g->plane + g->reads[tap];
    job->reads_back = read;
    for (int phase = 0; phase < g->phases; phase++)
        for (idx o = 0; o < out_channels; o++)
            for (int i = g->starts[phase]; i < g->starts[phase + 1]; i++)
                *read++ = o * g->plane + g->reads_back[i];
    return 0;
}

EXPORT int dense_forward(const float *x, const float *weight, const float *bias, float *y, int batch,
                         int channels, int height, int width, int out_channels, int kernel,
                         int stride) {
    Job job = {.x = x, .weight = weight, .y = y};
    if (prepare(&job, batch, channels, height, width, out_channels, kernel, stride)) return 1;
    if (bias) {
        job.bias = job.sums;
        for (idx o = 0; o < job.out_rows; o++) job.bias[o] = o < out_channels ? bias[o] : 0;
    }
    parallel_for(job.threads, job.out_rows / BLOCK, pack_weight, &job);
    parallel_for(job.threads, job.grid.bands, forward, &job);
    return release(&job, 0);
}

EXPORT int dense_backward(const float *x, const float *weight, const float *dy, float *dx,
                          float *dweight, float *dbias, int batch, int channels, int height,
                          int width, int out_channels, int kernel, int stride) {
    Job job = {.x = x, .weight = weight, .dy = dy, .dx = dx, .dweight = dweight, .bias = dbias};
    if (prepare(&job, batch, channels, height, width, out_channels, kernel, stride)) return 1;
    if (dx) parallel_for(job.threads, job.in_rows / BLOCK, pack_transposed_weight, &job);
    parallel_for(job.threads, job.shards, backward, &job);
    if (dweight) parallel_for(job.threads, job.out_rows / BLOCK, collect_weight_gradient, &job);
    for (idx o = 0; dbias && o < out_channels; o++) {
        dbias[o] = 0;
        for (idx shard = 0; shard < job.shards; shard++)
            dbias[o] += job.sums[shard * sums_size(&job) + job.out_rows * job.depth + o];
    }
    return release(&job, 0);
}
