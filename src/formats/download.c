#include "formats/download.h"

#include <curl/curl.h>
#include <pthread.h>
#include <string.h>
#include <time.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"

enum { TRIES = 3, USUAL_STALL_SECONDS = 20, ABANDONED_AFTER_SECONDS = 3600 };

typedef struct transfer {
    const download_request *request;
    const char *shown_url;
    file_draft draft;
    uint64_t bytes;
    trga_status status; /* of storing them */
    bool may_pass;      /* whether a failure is worth another try */
    char cause[CURL_ERROR_SIZE];
} transfer;

static file_path without_password(const char *url) {
    const char *scheme_end = strstr(url, "://");
    const char *start = scheme_end != NULL ? scheme_end + strlen("://") : url;
    const char *host = start;
    for (const char *c = start; *c != '\0' && *c != '/'; c++) {
        host = *c == '@' ? c + 1 : host;
    }
    return path_format("%.*s%s", (int)(start - url), url, host);
}

static size_t store(char *data, size_t size, size_t count, void *user) {
    transfer *t = user;
    t->bytes += size * count;
    t->status = t->bytes <= t->request->most_bytes
                    ? draft_write(&t->draft, data, size * count)
                    : FAIL(TRGA_ERROR_IO, "cannot download %s: it is larger than the %s expected",
                           t->shown_url, text_bytes(t->request->most_bytes).chars);
    return t->status == TRGA_OK ? size * count : 0;
}

/* A redirect may not give up encryption. */
static bool limit_protocols(CURL *curl, bool secure) {
#if LIBCURL_VERSION_NUM >= 0x075500
    return !curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, secure ? "https" : "http,https");
#else
    return !curl_easy_setopt(curl, CURLOPT_PROTOCOLS,
                             (long)(CURLPROTO_HTTPS | (secure ? 0 : CURLPROTO_HTTP)));
#endif
}

static bool configure(CURL *curl, transfer *t) {
    const download_request *request = t->request;
    long stall = request->stall_seconds > 0 ? request->stall_seconds : USUAL_STALL_SECONDS;
    return limit_protocols(curl, strncmp(request->url, "https:", strlen("https:")) == 0) &&
           !curl_easy_setopt(curl, CURLOPT_URL, request->url) &&
           !curl_easy_setopt(curl, CURLOPT_USERAGENT, "triga/" TRGA_VERSION) &&
           !curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L) &&
           !curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L) &&
           !curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L) &&
           !curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L) &&
           !curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, stall) &&
           !curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, stall) &&
           !curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1024L) &&
           !curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, t->cause) &&
           !curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, store) &&
           !curl_easy_setopt(curl, CURLOPT_WRITEDATA, t);
}

static bool may_pass(CURL *curl, CURLcode result) {
    long http_status = 0;
    switch (result) {
    case CURLE_HTTP_RETURNED_ERROR:
        (void)curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &http_status);
        return http_status == 408 || http_status == 429 || http_status >= 500;
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
        return true;
    default:
        return false;
    }
}

static trga_status receive(transfer *t) {
    CURL *curl = curl_easy_init();
    CURLcode result =
        curl != NULL && configure(curl, t) ? curl_easy_perform(curl) : CURLE_FAILED_INIT;
    t->may_pass = may_pass(curl, result);
    curl_easy_cleanup(curl);
    TRY(t->status);
    if (result != CURLE_OK) {
        return FAIL(TRGA_ERROR_IO, "cannot download %s: %s", t->shown_url,
                    t->cause[0] != '\0' ? t->cause : curl_easy_strerror(result));
    }
    trga_status status = t->request->verify(t->draft.aside.chars, t->request->user);
    if (status != TRGA_OK) {
        error_prefix("%s", t->shown_url);
    }
    return status;
}

static void start_curl(void) {
    (void)curl_global_init(CURL_GLOBAL_DEFAULT); /* if it fails, so does curl_easy_init */
}

static void pause_for(double seconds) {
    time_t whole = (time_t)seconds;
    (void)nanosleep(&(struct timespec){whole, (long)((seconds - (double)whole) * 1e9)}, NULL);
}

trga_status download(const download_request *request) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_curl);
    file_path shown_url = without_password(request->url);
    file_path folder = path_folder(request->path);
    TRY(folder_make(folder.chars));
    draft_remove_abandoned(folder.chars, ABANDONED_AFTER_SECONDS);

    log_line(TRGA_LOG_INFO, "downloading %s to %s", shown_url.chars, folder.chars);
    for (int attempt = 1;; attempt++) {
        transfer t = {.request = request, .shown_url = shown_url.chars};
        TRY(draft_begin(&t.draft, request->path));
        trga_status status = draft_end(&t.draft, receive(&t));
        if (status == TRGA_OK || !t.may_pass || attempt == TRIES) {
            return status;
        }
        log_line(TRGA_LOG_WARNING, "%s; trying again", trga_error_message());
        pause_for(attempt * (request->pause_seconds > 0 ? request->pause_seconds : 1));
    }
}
