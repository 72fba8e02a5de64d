#include "backends/cpu/pieces.h"

trga_status array_pieces_plan(array_pieces *pieces, cpu_planning *p, int array_count,
                              int64_t (*elements_of)(const node *n, int array)) {
    *pieces = (array_pieces){.array_count = array_count};
    pieces->arrays = arena_allocate(p->plans, (size_t)array_count, sizeof *pieces->arrays);
    if (pieces->arrays == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    for (int i = 0; i < array_count; i++) {
        pieces->arrays[i] = (struct pieced_array){pieces->count, elements_of(p->node, i)};
        pieces->count += ceil_div(pieces->arrays[i].elements, GRAIN_ELEMENTS);
    }
    return TRGA_OK;
}

array_piece array_piece_at(const array_pieces *pieces, int64_t index) {
    int found = 0;
    for (int end = pieces->array_count; end - found > 1;) {
        int middle = found + (end - found) / 2;
        *(pieces->arrays[middle].first_piece <= index ? &found : &end) = middle;
    }
    const struct pieced_array *array = &pieces->arrays[found];
    return (array_piece){found,
                         range_block(array->elements, GRAIN_ELEMENTS, index - array->first_piece)};
}
