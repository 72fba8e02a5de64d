#include "ops/pixels.h"
#include "passes/passes.h"

trga_status pass_take_bytes(graph *g, value *input, const pixel_scale *scale) {
    tensor_type type = input->type;
    type.dtype = TRGA_U8;
    g->cursor = g->first;
    value *bytes = graph_source(g, input->name, type, input->placement, input->home);
    input->replacement = APPLY(&op_scale_pixels, scale, NULL, bytes);
    if (input->replacement != NULL) {
        input->replacement->placement = input->placement;
        input->replacement->producer->origin = (origin){&op_scale_pixels, 0, false};
    }
    return pass_finish(g, "take_bytes");
}
