#include "formats/download.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "base/system.h"
#include "formats/http.h"

enum { ABANDONED_AFTER_SECONDS = 3600, PROGRESS_SECONDS = 2 };

typedef struct transfer {
    const download_request *request;
    const char *shown_url;
    const char *path; /* where the bytes go, */
    int descriptor;   /* always at the end */
    uint64_t bytes;   /* that it has */
    uint64_t kept;    /* how many of them were there before this try */
    double reported_at;
    http_reply reply;
} transfer;

static trga_status start_over(transfer *t) {
    t->bytes = t->kept = 0;
    return ftruncate(t->descriptor, 0) == 0 ? TRGA_OK : file_failure(t->path, "write");
}

static void report_progress(transfer *t) {
    const download_request *request = t->request;
    if (system_seconds() - t->reported_at >= PROGRESS_SECONDS) {
        t->reported_at = system_seconds();
        log_line(TRGA_LOG_INFO, "%s: %s%s%s", path_name(t->shown_url), text_bytes(t->bytes).chars,
                 request->partial != NULL ? " of " : " so far",
                 request->partial != NULL ? text_bytes(request->most_bytes).chars : "");
    }
}

static trga_status store(const char *data, size_t size, const http_reply *reply, void *user) {
    transfer *t = user;
    if (t->kept > 0 && reply->status != HTTP_PARTIAL_CONTENT) {
        TRY(start_over(t));
    }
    if (size > t->request->most_bytes - t->bytes) {
        return FAIL(TRGA_ERROR_IO, "cannot download %s: it is larger than the %s expected",
                    t->shown_url, text_bytes(t->request->most_bytes).chars);
    }
    TRY(file_write_all(t->descriptor, t->request->path, data, size));
    t->bytes += size;
    report_progress(t);
    return TRGA_OK;
}

static trga_status receive(transfer *t) {
    const download_request *request = t->request;
    t->reported_at = system_seconds();
    return http_send(&t->reply, &(http_request){.url = request->url,
                                                .token = request->token,
                                                .stall_seconds = request->stall_seconds,
                                                .first_byte = t->bytes,
                                                .receive = store,
                                                .user = t});
}

static trga_status verify(const transfer *t) {
    trga_status status = t->request->verify(t->path, t->request->user);
    if (status != TRGA_OK) {
        error_prefix("%s", t->shown_url);
    }
    return status;
}

static trga_status try_whole(transfer *t) {
    file_draft draft;
    TRY(draft_begin(&draft, t->request->path));
    t->path = draft.aside.chars;
    t->descriptor = draft.descriptor;
    trga_status status = receive(t);
    status = draft_end(&draft, status == TRGA_OK ? verify(t) : status);
    t->path = NULL;
    t->bytes = 0;
    return status;
}

static trga_status complete(transfer *t) {
    const download_request *request = t->request;
    t->bytes = t->kept = (uint64_t)lseek(t->descriptor, 0, SEEK_END);
    if (t->bytes > request->most_bytes) {
        TRY(start_over(t));
    }
    if (t->bytes < request->most_bytes) {
        if (t->bytes > 0) {
            log_line(TRGA_LOG_INFO, "%s: resuming after %s", path_name(t->shown_url),
                     text_bytes(t->bytes).chars);
        }
        TRY(receive(t));
    }
    if (t->bytes < request->most_bytes) {
        t->reply.may_pass = true;
        return FAIL(TRGA_ERROR_IO, "cannot download %s: it ended early", t->shown_url);
    }
    trga_status status = verify(t);
    if (status != TRGA_OK) {
        t->reply.may_pass = t->kept > 0; /* the fault may be in what was kept */
        t->bytes = 0;
        (void)unlink(t->path);
        return status;
    }
    bool stored = fsync(t->descriptor) == 0 && rename(t->path, request->path) == 0;
    return stored ? TRGA_OK : file_failure(request->path, "write");
}

static trga_status try_the_rest(transfer *t) {
    t->path = t->request->partial;
    t->descriptor = open(t->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (t->descriptor < 0) {
        return file_failure(t->path, "write");
    }
    trga_status status = complete(t);
    file_close(t->descriptor);
    return status;
}

trga_status download(const download_request *request) {
    file_path shown_url = url_without_password(request->url);
    file_path folder = path_folder(request->path);
    TRY(folder_make(folder.chars));
    draft_remove_abandoned(folder.chars, ABANDONED_AFTER_SECONDS);

    log_line(TRGA_LOG_INFO, "downloading %s to %s", shown_url.chars, folder.chars);
    uint64_t furthest = 0;
    for (int failures = 1;; failures++) {
        transfer t = {.request = request, .shown_url = shown_url.chars};
        trga_status status = request->partial != NULL ? try_the_rest(&t) : try_whole(&t);
        if (t.bytes > furthest) {
            furthest = t.bytes;
            failures = 1;
        }
        if (status == TRGA_OK || !http_try_again(&t.reply, failures, request->pause_seconds)) {
            return status;
        }
    }
}
