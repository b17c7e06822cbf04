/* Weighted sums of bilinear samples; ../sampling.py gives the layouts. A task is one head of one
 * image, so no two tasks add to the same gradient. */
#include <math.h>

#include "common.h"

typedef struct {
    idx height, width, heads, channels, queries, count;
    const float *values, *points, *weights, *dy;
    float *y, *dvalues, *dpoints, *dweights;
} Job;

/* One of the four pixels around a point: its offset, its weight, and the weight's derivatives. */
typedef struct {
    idx start;
    float factor, by_x, by_y;
} Corner;

/* The neighbouring pixels that lie inside the map. A NaN point has none. */
INLINE int find_corners(const Job *job, idx task, const float *point, Corner *corners) {
    float x = point[0] * job->width - 0.5f, y = point[1] * job->height - 0.5f;
    if (!(x >= -1 && y >= -1 && x < job->width && y < job->height)) return 0;
    idx image = task / job->heads, head = task % job->heads, left = floorf(x), top = floorf(y);
    float across[2] = {1 - (x - left), x - left}, down[2] = {1 - (y - top), y - top};
    int found = 0;
    for (idx row = MAX(top, 0); row < MIN(top + 2, job->height); row++)
        for (idx column = MAX(left, 0); column < MIN(left + 2, job->width); column++) {
            idx pixel = (image * job->height + row) * job->width + column;
            corners[found++] = (Corner){
                .start = (pixel * job->heads + head) * job->channels,
                .factor = across[column - left] * down[row - top],
                .by_x = (column > left ? job->width : -job->width) * down[row - top],
                .by_y = (row > top ? job->height : -job->height) * across[column - left],
            };
        }
    return found;
}

INLINE idx slot_of(const Job *job, idx task, idx query) {
    return (task / job->heads * job->queries + query) * job->heads + task % job->heads;
}

INLINE void add_scaled(float *to, const float *from, float factor, idx count) {
    FOR_VECTORS(i, n, count,
                store_first(to + i, load_first(to + i, n) + factor * load_first(from + i, n), n));
}

INLINE float dot(const float *a, const float *b, idx count) {
    vec products = {0};
    FOR_VECTORS(i, n, count, products += load_first(a + i, n) * load_first(b + i, n));
    return sum(products);
}

static void forward(const void *arguments, idx task, int thread) {
    const Job *job = arguments;
    Corner corners[4];
    for (idx query = 0; query < job->queries; query++) {
        idx slot = slot_of(job, task, query);
        float *y = job->y + slot * job->channels;
        clear(y, job->channels);
        for (idx p = slot * job->count; p < (slot + 1) * job->count; p++) {
            int found = find_corners(job, task, job->points + 2 * p, corners);
            for (const Corner *c = corners; c < corners + found; c++)
                add_scaled(y, job->values + c->start, job->weights[p] * c->factor, job->channels);
        }
    }
}

static void backward(const void *arguments, idx task, int thread) {
    const Job *job = arguments;
    Corner corners[4];
    for (idx query = 0; query < job->queries; query++) {
        idx slot = slot_of(job, task, query);
        const float *dy = job->dy + slot * job->channels;
        for (idx p = slot * job->count; p < (slot + 1) * job->count; p++) {
            int found = find_corners(job, task, job->points + 2 * p, corners);
            float weight = job->weights[p], dweight = 0, dx = 0, dy_of_point = 0;
            for (const Corner *c = corners; c < corners + found; c++) {
                float effect = dot(dy, job->values + c->start, job->channels);
                dweight += effect * c->factor;
                dx += effect * c->by_x;
                dy_of_point += effect * c->by_y;
                if (job->dvalues)
                    add_scaled(job->dvalues + c->start, dy, weight * c->factor, job->channels);
            }
            if (job->dweights) job->dweights[p] = dweight;
            if (job->dpoints) {
                job->dpoints[2 * p] = weight * dx;
                job->dpoints[2 * p + 1] = weight * dy_of_point;
            }
        }
    }
}

static int run(Task *task, const Job *job, idx batch) {
    idx tasks = batch * job->heads;
    parallel_for(threads_for(tasks * job->queries * job->count * 4 * job->channels), tasks, task, job);
    return 0;
}

EXPORT int samples_forward(const float *values, const float *points, const float *weights, float *y,
                           int batch, int height, int width, int heads, int channels, int queries,
                           int count) {
    Job job = {height, width, heads, channels, queries, count, values, points, weights, .y = y};
    return run(forward, &job, batch);
}

EXPORT int samples_backward(const float *values, const float *points, const float *weights,
                            const float *dy, float *dvalues, float *dpoints, float *dweights,
                            int batch, int height, int width, int heads, int channels, int queries,
                            int count) {
    Job job = {height, width, heads,   channels, queries, count,   values,
               points, weights, dy,    NULL,     dvalues, dpoints, dweights};
    if (dvalues) clear(dvalues, (idx)batch * height * width * heads * channels);
    return run(backward, &job, batch);
}
