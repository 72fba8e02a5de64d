#include "runtime/holdings.h"

#include <string.h>

#include "base/dtype.h"

/* What is not stored as it is in the whole goes through buffers of this many elements. */
enum { CHUNK_ELEMENTS = 1 << 16 };

static holding weights_of(const trga_model *model, int rank, int index, const void *user) {
    (void)user;
    const replica *r = &model->replicas[rank];
    const portion *own = &r->role.portions[index];
    return (holding){.on_device = own->held ? device_offset(r->weights, own->offset) : NULL,
                     .dtype = own->type.dtype,
                     .is_shard = own->sharded && model->partition->zero == 3};
}

const holder held_weights = {weights_of, NULL};

/* One rank's side of a transfer. */
typedef struct transfer {
    bool collects;
    float *whole;
    const trga_shape *shape;
    const portion *own;
    holding held;
    range elements;
    stream *stream;
} transfer;

/* Copies stored elements, counted from the holding's first, from or to the host. */
static trga_status move_stored(const transfer *t, void *host, range part) {
    uint64_t offset = (uint64_t)part.first * dtype_size(t->held.dtype);
    uint64_t bytes = (uint64_t)part.count * dtype_size(t->held.dtype);
    if (t->held.on_host != NULL) {
        memcpy(t->collects ? host : t->held.on_host + offset,
               t->collects ? t->held.on_host + offset : host, bytes);
        return TRGA_OK;
    }
    const backend *owner = stream_backend(t->stream);
    if (!t->collects) {
        return owner->upload(t->stream, device_offset(t->held.on_device, offset), host, bytes);
    }
    TRY(owner->download(t->stream, host, device_offset(t->held.on_device, offset), bytes));
    return owner->synchronize(t->stream);
}

static void rearrange(const transfer *t, float *chunk, range part) {
    for (int64_t at = 0; at < part.count;) {
        element_run run = portion_run(t->own, t->shape, t->elements.first + part.first + at);
        float *in_whole = t->whole + run.first;
        for (int64_t end = min_i64(at + run.count, part.count); at < end;
             at++, in_whole += run.stride) {
            memcpy(t->collects ? in_whole : &chunk[at], t->collects ? &chunk[at] : in_whole,
                   sizeof(float));
        }
    }
}

/* `floats` and `stored` each have room for a chunk. */
static trga_status move_chunk(const transfer *t, float *floats, void *stored, range part) {
    stored = t->held.dtype == TRGA_F32 ? floats : stored;
    if (t->collects) {
        TRY(move_stored(t, stored, part));
    } else {
        rearrange(t, floats, part);
    }
    if (stored != floats) {
        dtype_convert(t->collects ? floats : stored, t->collects ? TRGA_F32 : t->held.dtype,
                      t->collects ? stored : floats, t->collects ? t->held.dtype : TRGA_F32,
                      part.count);
    }
    if (!t->collects) {
        return move_stored(t, stored, part);
    }
    rearrange(t, floats, part);
    return TRGA_OK;
}

static trga_status move_all(const transfer *t) {
    element_run first = portion_run(t->own, t->shape, t->elements.first);
    if (t->held.dtype == TRGA_F32 && first.stride == 1 && first.count >= t->elements.count) {
        return move_stored(t, t->whole + first.first, (range){0, t->elements.count});
    }
    int64_t chunk = min_i64(t->elements.count, CHUNK_ELEMENTS);
    float *buffers = NULL;
    TRY(ALLOCATE(buffers, 2 * chunk));
    trga_status status = TRGA_OK;
    for (int64_t at = 0; status == TRGA_OK && at < t->elements.count; at += chunk) {
        status = move_chunk(t, buffers, buffers + chunk,
                            (range){at, min_i64(chunk, t->elements.count - at)});
    }
    memory_free(buffers);
    return status;
}

/* Each element is collected from one rank. An undivided model's is in every process. */
static bool takes_part(const transfer *t, const role *r, int rank) {
    if ((t->held.on_device == NULL && t->held.on_host == NULL) || t->elements.count == 0) {
        return false;
    }
    return !t->collects ||
           (partition_divides(r->partition) ? portion_counts(t->own, t->held.is_shard, r)
                                            : rank == 0);
}

static trga_status move(transfer t, const trga_model *model, int index, const holder *by) {
    t.shape = &definition_variable(model->definition, index)->info.shape;
    for (int rank = 0; rank < team_size(model->team); rank++) {
        const role *r = &model->replicas[rank].role;
        t.own = &r->portions[index];
        t.held = by->of(model, rank, index, by->user);
        t.elements =
            t.held.is_shard ? t.own->shard : (range){0, shape_elements(&t.own->type.shape)};
        t.stream = team_rank(model->team, rank)->stream;
        TRY(takes_part(&t, r, rank) ? move_all(&t) : TRGA_OK);
    }
    return TRGA_OK;
}

trga_status holdings_collect(float *whole, const trga_model *model, int index, const holder *from) {
    int64_t count = shape_elements(&definition_variable(model->definition, index)->info.shape);
    bool pooled = partition_divides(model->partition) && team_spans_processes(model->team);
    if (pooled) {
        memset(whole, 0, (size_t)count * sizeof *whole);
    }
    TRY(move((transfer){.collects = true, .whole = whole}, model, index, from));
    return pooled ? team_sum_words(model->team, whole, count) : TRGA_OK;
}

trga_status holdings_distribute(const trga_model *model, int index, const holder *to,
                                const float *whole) {
    return move((transfer){.whole = (float *)whole}, model, index, to);
}
