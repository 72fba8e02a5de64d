/* The public collectives: checks a rank's own arguments, and hands the call to its transport. */
#include "comm/collective.h"
#include "comm/threads.h"
#include "runtime/span.h"
#include "runtime/tensor.h"

int trga_comm_rank(const trga_comm *comm) {
    return comm != NULL ? comm->communicator->rank : -1;
}

int trga_comm_size(const trga_comm *comm) {
    return comm != NULL ? comm->communicator->size : 0;
}

const char *trga_comm_device(const trga_comm *comm) {
    return comm != NULL ? comm->stream->device->name : NULL;
}

int64_t trga_comm_rows(const trga_comm *comm, int64_t whole_rows) {
    if (comm == NULL || whole_rows < 0) {
        return 0;
    }
    return range_part(whole_rows, trga_comm_size(comm), trga_comm_rank(comm)).count;
}

static trga_status check_peer(const trga_comm *comm, const collective *what) {
    if (!collective_has_peer(what->kind)) {
        return TRGA_OK;
    }
    if (what->peer < 0 || what->peer >= trga_comm_size(comm)) {
        return FAIL(TRGA_ERROR_INVALID, "there is no rank %d; the ranks are 0 to %d", what->peer,
                    trga_comm_size(comm) - 1);
    }
    if (collective_is_pairwise(what) && what->peer == trga_comm_rank(comm)) {
        return FAIL(TRGA_ERROR_INVALID, "rank %d names itself; to copy a tensor use trga_tensor_to",
                    what->peer);
    }
    return TRGA_OK;
}

static trga_status check_reduction(const collective *what) {
    if (!collective_reduces(what->kind)) {
        return TRGA_OK;
    }
    if (what->reduction != TRGA_SUM && what->reduction != TRGA_MAX && what->reduction != TRGA_MIN) {
        return FAIL(TRGA_ERROR_INVALID, "%d is not a reduction; use TRGA_SUM, TRGA_MAX or TRGA_MIN",
                    (int)what->reduction);
    }
    trga_dtype dtype = what->dtype;
    if (dtype != TRGA_F32 && dtype != TRGA_F64 && dtype != TRGA_I32 && dtype != TRGA_I64) {
        return FAIL(TRGA_ERROR_UNSUPPORTED,
                    "cannot reduce %s; convert it to F32, F64, I32 or I64 with trga_tensor_to",
                    trga_dtype_name(dtype));
    }
    return TRGA_OK;
}

static trga_status check_tensor(const trga_comm *comm, const trga_tensor *tensor,
                                const char *argument) {
    if (tensor == NULL) {
        return FAIL(TRGA_ERROR_INVALID, "`%s` is NULL", argument);
    }
    if (tensor->device != comm->stream->device) {
        return FAIL(TRGA_ERROR_DEVICE,
                    "`%s` is on %s, but rank %d is on %s; move it there with trga_tensor_to",
                    argument, tensor->device->name, trga_comm_rank(comm), trga_comm_device(comm));
    }
    return TRGA_OK;
}

static void take_size(collective *what, const trga_tensor *tensor) {
    const trga_shape *shape = &tensor->shape;
    what->dtype = tensor->dtype;
    what->rows = shape->rank > 0 ? shape->dims[0] : 1;
    what->row_elements = shape_product(shape, 1, shape->rank);
}

/* For the collectives in which every rank has a tensor of the same size. */
static trga_status bind_tensor(collective *what, const trga_comm *comm, const trga_tensor *tensor) {
    TRY(check_peer(comm, what));
    TRY(check_tensor(comm, tensor, "tensor"));
    take_size(what, tensor);
    what->from = what->to = tensor->memory;
    return check_reduction(what);
}

static trga_status check_has_rows(const trga_tensor *tensor, const char *argument) {
    if (tensor->shape.rank == 0) {
        return FAIL(TRGA_ERROR_INVALID, "`%s` is a scalar; give it a first dimension, of rows",
                    argument);
    }
    return TRGA_OK;
}

static trga_status check_cut(const trga_comm *comm, const trga_tensor *whole,
                             const trga_tensor *part) {
    TRY(check_tensor(comm, whole, "whole"));
    TRY(check_has_rows(whole, "whole"));
    trga_tensor wanted = *whole;
    wanted.shape.dims[0] = trga_comm_rows(comm, whole->shape.dims[0]);
    if (part->dtype != wanted.dtype || !shape_equal(&part->shape, &wanted.shape)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "`part` is %s, but the part of %s for rank %d of %d is %s; see trga_comm_rows",
                    tensor_text(part).chars, tensor_text(whole).chars, trga_comm_rank(comm),
                    trga_comm_size(comm), tensor_text(&wanted).chars);
    }
    return TRGA_OK;
}

/* For the collectives between a whole and its parts. */
static trga_status bind_cut(collective *what, const trga_comm *comm, const trga_tensor *whole,
                            const trga_tensor *part) {
    TRY(check_peer(comm, what));
    TRY(check_tensor(comm, part, "part"));
    TRY(check_has_rows(part, "part"));
    what->rows_of_part = collective_has_peer(what->kind) && what->peer != trga_comm_rank(comm);
    if (!what->rows_of_part) {
        TRY(check_cut(comm, whole, part));
    }
    take_size(what, what->rows_of_part ? part : whole);
    device_memory *all = what->rows_of_part ? NULL : whole->memory;
    bool gathers = what->kind == COLLECTIVE_GATHER || what->kind == COLLECTIVE_ALL_GATHER;
    what->from = gathers ? part->memory : all;
    what->to = gathers ? all : part->memory;
    return check_reduction(what);
}

/* `bound` is the outcome of filling in `what`. */
static trga_status run(trga_comm *comm, const collective *what, trga_status bound) {
    if (bound != TRGA_OK) {
        error_prefix("trga_%s", collective_name(what->kind));
        return bound;
    }
    if (comm->span != NULL) {
        TRY(span_agree(comm->span, what));
    } else if (comm->communicator != comm->among_threads) { /* which need not notice a mismatch */
        TRY(thread_group_agree(comm->among_threads, comm->stream, what));
    }
    TRY(communicator_run(comm->communicator, comm->stream, what));
    return stream_backend(comm->stream)->synchronize(comm->stream);
}

trga_status trga_barrier(trga_comm *comm) {
    REQUIRE(comm);
    return run(comm, &(collective){.kind = COLLECTIVE_BARRIER}, TRGA_OK);
}

trga_status trga_broadcast(trga_comm *comm, trga_tensor *tensor, int root) {
    REQUIRE(comm);
    collective what = {.kind = COLLECTIVE_BROADCAST, .peer = root};
    return run(comm, &what, bind_tensor(&what, comm, tensor));
}

trga_status trga_all_reduce(trga_comm *comm, trga_tensor *tensor, trga_reduction reduction) {
    REQUIRE(comm);
    collective what = {.kind = COLLECTIVE_ALL_REDUCE, .reduction = reduction};
    return run(comm, &what, bind_tensor(&what, comm, tensor));
}

trga_status trga_scatter(trga_comm *comm, trga_tensor *part, const trga_tensor *whole, int root) {
    REQUIRE(comm);
    collective what = {.kind = COLLECTIVE_SCATTER, .peer = root};
    return run(comm, &what, bind_cut(&what, comm, whole, part));
}

trga_status trga_gather(trga_comm *comm, trga_tensor *whole, const trga_tensor *part, int root) {
    REQUIRE(comm);
    collective what = {.kind = COLLECTIVE_GATHER, .peer = root};
    return run(comm, &what, bind_cut(&what, comm, whole, part));
}

trga_status trga_all_gather(trga_comm *comm, trga_tensor *whole, const trga_tensor *part) {
    REQUIRE(comm);
    collective what = {.kind = COLLECTIVE_ALL_GATHER};
    return run(comm, &what, bind_cut(&what, comm, whole, part));
}

trga_status trga_reduce_scatter(trga_comm *comm, trga_tensor *part, const trga_tensor *whole,
                                trga_reduction reduction) {
    REQUIRE(comm);
    collective what = {.kind = COLLECTIVE_REDUCE_SCATTER, .reduction = reduction};
    return run(comm, &what, bind_cut(&what, comm, whole, part));
}

trga_status trga_send(trga_comm *comm, const trga_tensor *tensor, int to) {
    REQUIRE(comm);
    collective what = {.kind = COLLECTIVE_SEND, .peer = to};
    return run(comm, &what, bind_tensor(&what, comm, tensor));
}

trga_status trga_receive(trga_comm *comm, trga_tensor *tensor, int from) {
    REQUIRE(comm);
    collective what = {.kind = COLLECTIVE_RECEIVE, .peer = from};
    return run(comm, &what, bind_tensor(&what, comm, tensor));
}
