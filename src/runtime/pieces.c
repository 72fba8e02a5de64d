#include "runtime/pieces.h"

_Static_assert(sizeof(piece_info) <= PIECE_INFO_BYTES, "a lane has room for its piece_info");

int64_t micro_batch_count(const job *j, batch_dims size) {
    return min_i64(j->use.micro_batches, max_i64(size.rows, 1));
}

piece piece_of(const job *j, batch_dims size, int64_t micro_batch, int rank) {
    int64_t count = micro_batch_count(j, size);
    int places = job_places(j);
    range whole = range_part(size.rows, count, micro_batch);
    range own =
        places > 1 ? range_share(whole.count, places, rank_role(j, rank)->at.data, j->model->shares)
                   : (range){0, whole.count};
    return (piece){j->ranks[rank].stages->pieces[micro_batch == 0][micro_batch == count - 1],
                   {whole.count, own, places, size.length},
                   whole.first + own.first,
                   (int)micro_batch};
}

piece share_of(const job *j, batch_dims size, int rank) {
    piece share = piece_of(j, size, 0, rank);
    for (int64_t m = 1; m < micro_batch_count(j, size); m++) {
        share.shape.rows.count += piece_of(j, size, m, rank).shape.rows.count;
    }
    share.graph = j->ranks[rank].stages->count;
    share.shape.batch_rows = size.rows;
    share.micro_batch = NO_MICRO_BATCH;
    return share;
}

trga_status program_for(program **found, job *j, const piece *p, int rank) {
    return program_cache_get(found, &j->ranks[rank].programs, p->graph, &p->shape,
                             rank_stream(j, rank));
}

int lane_count(const job *j, batch_dims size, int rank) {
    int stages_on = most_lanes(j) - rank_role(j, rank)->at.pipeline;
    return j->use.purpose == PURPOSE_TRAIN ? (int)min_i64(stages_on, micro_batch_count(j, size))
                                           : 1;
}

/* ---- Memory ---- */

tensor_type port_type(const job *j, int index, batch_dims size) {
    const definition *d = j->model->definition;
    tensor_type type = index < d->input_count ? d->graph->values[d->inputs[index].value]->type
                                              : j->stages->outputs[index - d->input_count];
    type.shape = shape_resolve(&type.shape, size);
    type.dtype =
        j->use.bytes.scale.channels > 0 && index == j->use.bytes.index ? TRGA_U8 : type.dtype;
    return type;
}

tensor_type job_output_type(const job *j, int index, batch_dims size) {
    return port_type(j, j->model->definition->input_count + index, size);
}

uint64_t port_row_bytes(const job *j, int index, int64_t length) {
    tensor_type row = port_type(j, index, (batch_dims){1, length});
    return index >= j->model->definition->input_count || j->stages->uses_input[index]
               ? type_bytes(&row)
               : 0;
}

static void bind_state(const job *j, int rank, int lane) {
    device_memory **slots = lane_slots(j, rank, lane);
    for (int which = SLOT_PARAMETERS; which < SLOT_FIRST_PORT; which++) {
        slots[which] = job_address(
            j, rank, (home){which, which == SLOT_PIECE ? (uint64_t)lane * PIECE_INFO_BYTES : 0});
    }
}

uint64_t lay_out_scratch(const job *j, batch_dims size, int rank, bool bind) {
    const device_memory *scratch = j->model->replicas[rank].scratch;
    uint64_t bytes = 0;
    for (int lane = 0; lane < lane_count(j, size, rank); lane++) {
        device_memory **slots = lane_slots(j, rank, lane);
        int64_t rows =
            (lane == 0 ? share_of(j, size, rank) : piece_of(j, size, 0, rank)).shape.rows.count;
        for (int i = 0; i < port_count(j); i++) {
            if (bind) {
                slots[SLOT_FIRST_PORT + i] = device_offset(scratch, bytes);
            }
            int64_t needed = rows * (int64_t)port_row_bytes(j, i, size.length);
            bytes = add_saturating(bytes, (uint64_t)round_up(max_i64(needed, 1), MEMORY_ALIGNMENT));
        }
        if (bind) {
            slots[SLOT_ARENA] = device_offset(scratch, bytes);
            bind_state(j, rank, lane);
        }
        bytes = add_saturating(bytes, j->ranks[rank].arena_bytes);
    }
    return bytes;
}
