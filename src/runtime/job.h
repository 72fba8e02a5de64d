/* A job: one use of a model (prediction, evaluation or training) on all its ranks, batch by batch.
 *
 * A batch is cut into micro-batches, and each of those into one piece per place on the data axis. A
 * rank copies in its rows, works out the batch's counts with the others, and runs a program for
 * each of its pieces. Ranks are numbered here as in this process. */
#ifndef TRIGA_RUNTIME_JOB_H
#define TRIGA_RUNTIME_JOB_H

#include "runtime/model.h"
#include "runtime/program_cache.h"
#include "runtime/stages.h"

/* Tells one state of a model's weights from another. */
typedef struct weights_stamp {
    uint64_t revision;
    int64_t batches_consumed;
} weights_stamp;

/* What a job has on one rank. */
typedef struct job_rank {
    stages *stages; /* which ranks with alike roles share */
    program_cache programs;
    device_memory *state;                        /* the slots that last from batch to batch */
    uint64_t state_offsets[SLOT_FIRST_PORT + 1]; /* of each such slot in `state`, then the end */
    device_memory *prepared;                     /* SLOT_PREPARED, which gives way to other jobs */
    bool is_prepared;
    weights_stamp prepared_for;
    device_memory **slots;    /* the address of every slot, for each lane that it may need */
    event *copied_in;         /* NULL where the host cannot wait for an event */
    uint64_t scratch_bytes;   /* what a batch of the reserved size needs */
    uint64_t arena_bytes;     /* the part of that which each lane's arena does, */
    uint64_t workspace_bytes; /* and of that its most demanding kernel */
    uint64_t server_bytes;    /* that a parameter server beside it takes of the same memory */
} job_rank;

typedef struct job {
    trga_model *model;
    job_use use;
    bool micro_batches_settled; /* they were asked for, so they are not the job's to choose */
    stages *stages; /* one for each rank, of which only the first with each role is built */
    job_rank *ranks;
    batch_dims reserved; /* the size that was made ready last, or NOT_RESERVED */

    /* The digest of all the processes' slots, for the size that was run last. Each of them forgets
     * it at the same calls, which are all those in which any may move its slots. */
    batch_dims pooled;
    uint64_t pooled_arrangement;
    batch_dims agreed; /* a size that all the team's processes know to fit, likewise */
    struct job *next;  /* in the model's list */
} job;

#define NOT_RESERVED ((batch_dims){-1, 0})

/* A global batch. Its arrays go by the model's inputs and targets; entries that the job does not
 * use may be NULL. */
typedef struct feed {
    batch_dims size;
    const void *const *host;           /* the batch is either here, row-major, */
    const trga_tensor *const *tensors; /* or here, on a device of the model's kind */
    trga_tensor *const *outputs;       /* likewise, and large enough */
    int cut_for; /* if not 0, `host` has only this process's pieces, of this many micro-batches */
    int64_t number; /* batches consumed before this one */
    double lr;
    int64_t first_position; /* in generation, how many tokens the cache holds */
    probe *probes; /* NULL, or one per rank, to look for the first result that is not finite */
    bool timed;    /* it counts towards the ranks' `busy` and `rows` */
    double loading_seconds; /* that it was waited for */

    /* NULL, or what each rank calls in place of `run(comm, run_user)`, so as to do more around it.
     */
    trga_status (*around)(trga_comm *comm, const struct feed *batch, trga_rank_fn run,
                          void *run_user);
    void *user;
} feed;

/* Builds the graphs, and allocates nothing on the devices. */
trga_status job_create(job **created, trga_model *model, const job_use *use);
void job_free(job *j);

/* Rebuilds the stages for this many micro-batches, with or without recomputation. After a failure
 * the job is as it was. */
trga_status job_arrange(job *j, int micro_batches, bool recompute);

/* Rebuilds them to take the weights as they are, which needs less memory. Likewise. */
trga_status job_stop_preparing(job *j);

/* Frees what the job has prepared, which its next run makes again. */
void job_forget_prepared(job *j);

/* Compiles for a batch size, and checks that all that the model then needs fits. */
trga_status job_plan(job *j, batch_dims size);

/* The same, but if it does not fit, arranges the job so that it does, and says how. */
trga_status job_plan_to_fit(job *j, batch_dims size);

/* Plans to fit, and allocates. */
trga_status job_reserve(job *j, batch_dims size);

/* Allocates nothing if a batch of this size has been run or reserved recently. */
trga_status job_run(job *j, const feed *batch);

/* For an asynchronous job, during a run of the team: one rank runs a whole batch. The job has been
 * reserved for one as large, and is left to be reserved again. */
trga_status job_run_alone(job *j, trga_comm *comm, const feed *batch);
trga_status job_reserve_rank(job *j, batch_dims size, int rank);

/* Runs the `tracking` of a served job on a rank that has just run a batch. */
trga_status job_track_statistics(job *j, trga_comm *comm);

/* After the model's shares have changed: has all its jobs plan again. */
void jobs_unreserve(trga_model *model);

/* Between how many places each batch is cut. */
static inline int job_places(const job *j) {
    return j->use.pooling == TRGA_ASYNC_SERVERS ? 1 : j->model->partition->size.data;
}

/* Of a home in one of the slots that last, the model's parameters among them. */
device_memory *job_address(const job *j, int rank, home at);

/* For what all the ranks have alike there. One waits for the first and reads its copy; the other
 * writes to every rank's. */
trga_status job_read(job *j, void *data, home at, size_t bytes);
trga_status job_write(job *j, home at, const void *data, size_t bytes);

/* The type of output `index` for a batch of this size. */
tensor_type job_output_type(const job *j, int index, batch_dims size);

#endif
