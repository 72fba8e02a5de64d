/* NCCL's parts are all of one size, so uneven ones take a call each. No call is made for no
 * elements, which both of its ends know. */
#include "backends/cuda/nccl/collectives.h"

#include "base/dtype.h"
#include "base/numbers.h"

/* A run of elements, as NCCL is told of it. */
typedef struct span {
    uint64_t offset; /* in bytes */
    size_t count;
    ncclDataType_t type;
} span;

static ncclDataType_t data_type(trga_dtype dtype) {
    switch (dtype) {
    case TRGA_F16:
        return ncclFloat16;
    case TRGA_BF16:
        return ncclBfloat16;
    case TRGA_F32:
        return ncclFloat32;
    case TRGA_F64:
        return ncclFloat64;
    case TRGA_I32:
        return ncclInt32;
    case TRGA_I64:
        return ncclInt64;
    default:
        return ncclUint8; /* such a type is only ever moved */
    }
}

static ncclRedOp_t reduction_of(const collective *what) {
    return what->reduction == TRGA_MAX ? ncclMax : what->reduction == TRGA_MIN ? ncclMin : ncclSum;
}

static span span_of(const collective *what, range rows) {
    size_t size = dtype_size(what->dtype);
    ncclDataType_t type = data_type(what->dtype);
    range elements = collective_elements(what, rows);
    return (span){(uint64_t)elements.first * size,
                  (size_t)elements.count * (type == ncclUint8 ? size : 1), type};
}

static ncclResult_t send_span(const nccl_rank *self, const void *from, span s, int peer) {
    return ncclSend(from, s.count, s.type, peer, self->comm, self->queue);
}

static ncclResult_t receive_span(const nccl_rank *self, void *to, span s, int peer) {
    return ncclRecv(to, s.count, s.type, peer, self->comm, self->queue);
}

/* This rank's share in moving the part that `owner` has or gets. */
static ncclResult_t issue_part(const nccl_rank *self, const collective *what, int owner) {
    bool owns = owner == self->base.rank;
    bool is_root = what->peer == self->base.rank;
    span part = span_of(what, what->rows_of_part ? (range){0, owns ? what->rows : 0}
                                                 : range_part(what->rows, self->base.size, owner));
    if (part.count == 0) {
        return ncclSuccess;
    }
    ncclResult_t result = ncclSuccess;
    switch (what->kind) {
    case COLLECTIVE_ALL_GATHER:
        return ncclBroadcast(owns ? what->from : NULL, device_offset(what->to, part.offset),
                             part.count, part.type, owner, self->comm, self->queue);
    case COLLECTIVE_REDUCE_SCATTER:
        return ncclReduce(device_offset(what->from, part.offset), owns ? what->to : NULL,
                          part.count, part.type, reduction_of(what), owner, self->comm,
                          self->queue);
    case COLLECTIVE_SCATTER:
        if (is_root) {
            result = send_span(self, device_offset(what->from, part.offset), part, owner);
        }
        return owns && nccl_went_well(result) ? receive_span(self, what->to, part, what->peer)
                                              : result;
    default:
        if (is_root) {
            result = receive_span(self, device_offset(what->to, part.offset), part, owner);
        }
        return owns && nccl_went_well(result) ? send_span(self, what->from, part, what->peer)
                                              : result;
    }
}

static ncclResult_t issue_parts(const nccl_rank *self, const collective *what) {
    bool even = what->rows % self->base.size == 0 && what->shortfall == 0;
    span part = span_of(what, (range){0, what->rows / self->base.size});
    if (even && what->kind == COLLECTIVE_ALL_GATHER) {
        return ncclAllGather(what->from, what->to, part.count, part.type, self->comm, self->queue);
    }
    if (even && what->kind == COLLECTIVE_REDUCE_SCATTER) {
        return ncclReduceScatter(what->from, what->to, part.count, part.type, reduction_of(what),
                                 self->comm, self->queue);
    }
    ncclResult_t result = ncclSuccess;
    for (int owner = 0; owner < self->base.size && nccl_went_well(result); owner++) {
        result = issue_part(self, what, owner);
    }
    return result;
}

ncclResult_t nccl_issue(const nccl_rank *self, const collective *what) {
    if (what->kind == COLLECTIVE_BARRIER) {
        return ncclAllReduce(self->scratch, self->scratch, 1, ncclInt32, ncclMax, self->comm,
                             self->queue);
    }
    span whole = span_of(what, (range){0, what->rows});
    if (whole.count == 0) {
        return ncclSuccess;
    }
    switch (what->kind) {
    case COLLECTIVE_BROADCAST:
        return ncclBroadcast(what->from, what->to, whole.count, whole.type, what->peer, self->comm,
                             self->queue);
    case COLLECTIVE_ALL_REDUCE:
        return ncclAllReduce(what->from, what->to, whole.count, whole.type, reduction_of(what),
                             self->comm, self->queue);
    case COLLECTIVE_SEND:
        return send_span(self, what->from, whole, what->peer);
    case COLLECTIVE_RECEIVE:
        return receive_span(self, what->to, whole, what->peer);
    default:
        return issue_parts(self, what);
    }
}
