/* Simplifying strided copies, and doing them a row at a time. */
#include "backends/walk.h"

#include <string.h>

walk walk_create(const trga_shape *shape, const strides *to, const strides *from) {
    walk_axis sorted[TRGA_MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] == 1) {
            continue;
        }
        int at = count++;
        for (; at > 0 && sorted[at - 1].to > to->of[axis]; at--) {
            sorted[at] = sorted[at - 1];
        }
        sorted[at] = (walk_axis){shape->dims[axis], to->of[axis], from->of[axis]};
    }

    walk w = {.rank = 1, .axes = {count > 0 ? sorted[0] : (walk_axis){1, 1, 1}}};
    for (int i = 1; i < count; i++) {
        walk_axis *inner = &w.axes[w.rank - 1];
        if (sorted[i].to == inner->to * inner->length &&
            sorted[i].from == inner->from * inner->length) {
            inner->length *= sorted[i].length;
        } else {
            w.axes[w.rank++] = sorted[i];
        }
    }
    return w;
}

int64_t walk_elements(const walk *w) {
    int64_t count = 1;
    for (int i = 0; i < w->rank; i++) {
        count *= w->axes[i].length;
    }
    return count;
}

bool walk_is_dense(const walk *w) {
    return w->rank == 1 && w->axes[0].to == 1 && w->axes[0].from == 1;
}

walk_cursor walk_seek(const walk *w, int64_t element) {
    walk_cursor at = {0};
    for (int i = 0; i < w->rank; i++) {
        at.index[i] = element % w->axes[i].length;
        element /= w->axes[i].length;
        at.to += at.index[i] * w->axes[i].to;
        at.from += at.index[i] * w->axes[i].from;
    }
    return at;
}

static void next_row(const walk *w, walk_cursor *at) {
    for (int i = 0; i + 1 < w->rank; i++) {
        at->to += w->axes[i + 1].to - at->index[i] * w->axes[i].to;
        at->from += w->axes[i + 1].from - at->index[i] * w->axes[i].from;
        at->index[i] = 0;
        if (++at->index[i + 1] < w->axes[i + 1].length) {
            return;
        }
    }
}

/* Inlined with a constant `size`, the copy of an element is a load and a store. */
static inline void copy_strided(char *restrict to, const char *restrict from, walk_axis row,
                                int64_t size) {
    if (row.to == 1 && row.from == 0) {
        for (int64_t i = 0; i < row.length; i++) {
            memcpy(to + i * size, from, (size_t)size);
        }
        return;
    }
    for (int64_t i = 0; i < row.length; i++) {
        memcpy(to + i * row.to * size, from + i * row.from * size, (size_t)size);
    }
}

void walk_copy(const walk *w, range elements, size_t size, void *to, int64_t to_origin,
               const void *from) {
    walk_cursor at = walk_seek(w, elements.first);
    for (int64_t left = elements.count; left > 0; next_row(w, &at)) {
        walk_axis row = w->axes[0];
        row.length = min_i64(row.length - at.index[0], left);
        char *row_to = (char *)to + (at.to - to_origin) * (int64_t)size;
        const char *row_from = (const char *)from + at.from * (int64_t)size;
        if (row.to == 1 && row.from == 1) {
            memcpy(row_to, row_from, (size_t)row.length * size);
        } else if (size == sizeof(float)) {
            copy_strided(row_to, row_from, row, sizeof(float));
        } else if (size == sizeof(uint16_t)) {
            copy_strided(row_to, row_from, row, sizeof(uint16_t));
        } else if (size == sizeof(uint8_t)) {
            copy_strided(row_to, row_from, row, sizeof(uint8_t));
        } else {
            copy_strided(row_to, row_from, row, (int64_t)size);
        }
        left -= row.length;
    }
}
