/* From a dense head's outputs to its detections: distances from their distributions, and NMS. */
#include <math.h>

#include "activations.h"

/* For each row of `bins` logits, the mean of `values` under the row's softmax. */
EXPORT int expected_values(const float *logits, const float *values, float *y, int rows, int bins) {
    for (idx row = 0; row < rows; row += LANES) {
        int count = MIN(LANES, rows - row);
        vec columns[bins], top = splat(-INFINITY), total = {0}, weighted = {0};
        for (int lane = 0; lane < LANES; lane++) {
            const float *own = logits + (row + MIN(lane, count - 1)) * bins;
            for (int bin = 0; bin < bins; bin++) columns[bin][lane] = own[bin];
        }
        for (int bin = 0; bin < bins; bin++) top = choose(columns[bin] > top, columns[bin], top);
        for (int bin = 0; bin < bins; bin++) {
            vec weight = exponential(columns[bin] - top);
            total += weight, weighted += weight * values[bin];
        }
        store_first(y + row, weighted / total, count);
    }
    return 0;
}

typedef struct {
    float score;
    int label, box;
} Candidate;

typedef struct {
    int ranked, kept; /* how many of its candidates were tried, and how many stay */
    float max_iou;
    Candidate *boxes;
} Class;

INLINE int is_before(Candidate a, Candidate b) {
    if (a.score != b.score) return a.score > b.score;
    return a.label != b.label ? a.label < b.label : a.box < b.box;
}

static void sift_down(Candidate *heap, idx size, idx at) {
    Candidate moved = heap[at];
    for (idx child; (child = 2 * at + 1) < size; heap[at] = heap[child], at = child) {
        child += child + 1 < size && is_before(heap[child + 1], heap[child]);
        if (!is_before(heap[child], moved)) break;
    }
    heap[at] = moved;
}

INLINE float area(const float *box, float offset) {
    int is_inverted = box[2] < box[0] || box[3] < box[1];
    return is_inverted ? 0 : (box[2] - box[0] + offset) * (box[3] - box[1] + offset);
}

INLINE float iou(const float *a, const float *b, float offset) {
    if ((b[0] > a[2]) | (b[2] < a[0]) | (b[1] > a[3]) | (b[3] < a[1])) return 0;
    float width = MIN(a[2], b[2]) - MAX(a[0], b[0]), height = MIN(a[3], b[3]) - MAX(a[1], b[1]);
    float shared = (width + offset) * (height + offset);
    return shared / (area(a, offset) + area(b, offset) - shared);
}

/* Greedy NMS, with the rows that Paddle's multiclass_nms3 gives, in its order. The
 * candidates of all classes are tried best first, so the work ends at `keep_top_k`. */
EXPORT int nms(const float *all_boxes, const float *scores, float *rows, int *indices, int *counts,
               int batch, int labels, int size, float min_score, int nms_top_k, int keep_top_k,
               float max_iou, float offset, float eta) {
    idx room = MIN(MIN(nms_top_k, keep_top_k), size); /* for the kept boxes of one class */
    Candidate *heap = malloc((size + room) * labels * sizeof *heap);
    Class *classes = malloc(labels * sizeof *classes);
    for (idx image = 0; heap && classes && image < batch; image++) {
        const float *boxes = all_boxes + image * size * 4;
        idx left = 0;
        for (int label = 0; label < labels; label++, scores += size) {
            classes[label] = (Class){0, 0, max_iou, heap + (idx)labels * size + label * room};
            for (int box = 0; box < size; box++)
                if (scores[box] > min_score) heap[left++] = (Candidate){scores[box], label, box};
        }
        for (idx at = left / 2; at--;) sift_down(heap, left, at);
        for (counts[image] = 0; left && counts[image] < keep_top_k; sift_down(heap, left, 0)) {
            Candidate best = heap[0];
            Class *own = &classes[best.label];
            heap[0] = heap[--left];
            if (own->ranked++ >= nms_top_k) continue;
            int other = 0;
            while (other < own->kept && iou(boxes + 4 * best.box, boxes + 4 * own->boxes[other].box,
                                            offset) <= own->max_iou)
                other++;
            if (other < own->kept) continue;
            own->boxes[own->kept++] = best, counts[image]++;
            if (eta < 1 && own->max_iou > 0.5f) own->max_iou *= eta;
        }
        for (Class *own = classes; own < classes + labels; own++)
            for (Candidate *kept = own->boxes; kept < own->boxes + own->kept; kept++, rows += 6) {
                rows[0] = kept->label, rows[1] = kept->score;
                *indices++ = image * size + kept->box;
                memcpy(rows + 2, boxes + 4 * kept->box, 4 * sizeof *rows);
            }
    }
    int failed = !heap || !classes;
    free(heap), free(classes);
    return failed;
}
