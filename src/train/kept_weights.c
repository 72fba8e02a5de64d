#include "train/kept_weights.h"

static int copy_count(const trga_model *model) {
    return partition_divides(model->partition) ? team_size(model->team) : 1;
}

static uint64_t bytes_before(const trga_model *model, int copy) {
    uint64_t bytes = 0;
    for (int rank = 0; rank < copy; rank++) {
        bytes += model->replicas[rank].role.variable_bytes;
    }
    return bytes;
}

uint64_t kept_weights_bytes(const trga_model *model) {
    return bytes_before(model, copy_count(model));
}

trga_status kept_weights_take(char *kept, const trga_model *model) {
    TRY(team_drain(model->team));
    for (int rank = 0; rank < copy_count(model); rank++) {
        stream *s = team_rank(model->team, rank)->stream;
        const replica *own = &model->replicas[rank];
        TRY(stream_backend(s)->download(s, kept + bytes_before(model, rank), own->weights,
                                        own->role.variable_bytes));
        TRY(stream_backend(s)->synchronize(s));
    }
    return TRGA_OK;
}

trga_status kept_weights_apply(const char *kept, const trga_model *model) {
    for (int rank = 0; rank < team_size(model->team); rank++) {
        stream *s = team_rank(model->team, rank)->stream;
        const replica *own = &model->replicas[rank];
        TRY(stream_backend(s)->upload(s, own->weights,
                                      kept + bytes_before(model, rank % copy_count(model)),
                                      own->role.variable_bytes));
    }
    return TRGA_OK;
}

static holding kept_by(const trga_model *model, int rank, int index, const void *kept) {
    holding held = held_weights.of(model, rank, index, NULL);
    if (held.on_device != NULL && rank < copy_count(model)) {
        held.on_host = (char *)kept + bytes_before(model, rank) +
                       model->replicas[rank].role.portions[index].offset;
    }
    held.on_device = NULL;
    return held;
}

holder kept_weights_holder(const char *kept) {
    return (holder){kept_by, kept};
}
