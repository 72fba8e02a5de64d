/* Downloads a file: with retries, progress in the log, and a check of what arrived. */
#ifndef TRIGA_FORMATS_DOWNLOAD_H
#define TRIGA_FORMATS_DOWNLOAD_H

#include "base/error.h"

typedef struct download_request {
    const char *url; /* http or https */
    const char *path;
    uint64_t most_bytes;
    int stall_seconds;    /* to connect, and to bear less than 1 KiB a second; default 20 */
    double pause_seconds; /* before the second try, and doubled for the third; default 1 */

    /* Judges the finished download, which is at `draft` and has yet to take its path. */
    trga_status (*verify)(const char *draft, void *user);
    void *user;

    const char *token; /* or NULL; see http_request */

    /* If set, `most_bytes` is the exact size, and the bytes gather in this file, from whose end a
     * later try or a later process goes on. The caller keeps other processes away from it. */
    const char *partial;
} download_request;

/* Leaves a whole, verified file at the path, or nothing. Faults that may pass get three tries,
 * and more while each gets further. Several processes may fetch the same file at once. */
trga_status download(const download_request *request);

#endif
