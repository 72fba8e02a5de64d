/* A strided copy in its simplest form: axes in the order of the destination's memory, without
 * those of length 1, and joined wherever two run on as one. */
#ifndef TRIGA_BACKENDS_WALK_H
#define TRIGA_BACKENDS_WALK_H

#include "base/numbers.h"
#include "graph/type.h"

typedef struct walk_axis {
    int64_t length;
    int64_t to, from; /* strides in elements */
} walk_axis;

typedef struct walk {
    int rank;                      /* at least 1 */
    walk_axis axes[TRGA_MAX_RANK]; /* the innermost first */
} walk;

/* `shape` has elements. */
walk walk_create(const trga_shape *shape, const strides *to, const strides *from);

int64_t walk_elements(const walk *w);

/* Whether both sides are one dense run. */
bool walk_is_dense(const walk *w);

/* A place in a walk, which moves a row of its innermost axis at a time. */
typedef struct walk_cursor {
    int64_t index[TRGA_MAX_RANK];
    int64_t to, from; /* offsets */
} walk_cursor;

walk_cursor walk_seek(const walk *w, int64_t element);

/* Copies some elements, each of `size` bytes. `to` is the address of offset `to_origin`. */
void walk_copy(const walk *w, range elements, size_t size, void *to, int64_t to_origin,
               const void *from);

#endif
