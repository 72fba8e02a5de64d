/* Takes down when one rank ran each kernel and exchange, in memory that is set aside beforehand.
 *
 * Times are the host's. They are also the device's, since it is waited for at each end. */
#ifndef TRIGA_RUNTIME_RECORDER_H
#define TRIGA_RUNTIME_RECORDER_H

#include "device/communicator.h"

typedef enum interval_kind {
    INTERVAL_KERNEL,
    INTERVAL_EXCHANGE, /* from its start until the rank has seen it finish */
    INTERVAL_WAIT      /* for the exchange that it is named after */
} interval_kind;

enum { NO_MICRO_BATCH = -1, MOST_INTERVALS = 1 << 17 };

/* It has no pointers, so that it can cross processes. */
typedef struct interval {
    char name[40];
    double begin, end; /* seconds since the recorder's `zero` */
    double flops, bytes;
    int64_t step;
    ticket started; /* of an exchange that is under way; else 0 */
    int kind, phase, micro_batch;
    int layer; /* an index, or -1 */
    int group; /* a rank_group, of an exchange or a wait */
    int batch; /* among those recorded */
} interval;

typedef struct recorder {
    double zero;
    int batches_wanted, batches_begun;
    int use; /* a job_purpose: that of its first batch */
    int64_t step;
    int micro_batch;
    interval *intervals; /* room for MOST_INTERVALS */
    int count;
    int first_open; /* no exchange before this one is under way */
} recorder;

/* Returns `r` if it is to record this batch, and otherwise NULL, as it does for NULL. */
recorder *recorder_admit(recorder *r, int use, int64_t step);

/* The time, once the stream has done all its work. */
trga_status recorder_now(double *now, const recorder *r, stream *s);

/* Each is given the time at which it began. A recorder that is full ignores them. */
trga_status recorder_ran(recorder *r, const node *n, double begin, stream *s);
void recorder_started(recorder *r, const node *n, double begin, ticket last);
trga_status recorder_finished(recorder *r, int group, double begin, ticket last, stream *s);

#endif
