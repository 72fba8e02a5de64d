#include "formats/http.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <pthread.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "base/log.h"

enum { USUAL_STALL_SECONDS = 20, MOST_REDIRECTS = 10, MOST_IGNORED_BYTES = 16 << 20 };

typedef struct exchange {
    const http_request *request;
    http_reply *reply;
    CURL *curl;
    trga_status status;   /* of receiving the body */
    size_t ignored_bytes; /* the bodies of redirects and errors */
    char cause[CURL_ERROR_SIZE];
} exchange;

file_path url_without_password(const char *url) {
    const char *scheme_end = strstr(url, "://");
    const char *start = scheme_end != NULL ? scheme_end + strlen("://") : url;
    const char *host = start;
    for (const char *c = start; *c != '\0' && *c != '/'; c++) {
        host = *c == '@' ? c + 1 : host;
    }
    return path_format("%.*s%s", (int)(start - url), url, host);
}

/* Errs towards false, as for a port that only one of them spells out. */
static bool same_origin(const char *url, const char *other) {
    const char *scheme_end = strstr(url, "://");
    const char *host = scheme_end != NULL ? scheme_end + strlen("://") : url;
    size_t length = (size_t)(host - url) + strcspn(host, "/") + 1;
    return strncasecmp(url, other, length) == 0;
}

static size_t keep_header(char *line, size_t size, size_t count, void *user) {
    exchange *e = user;
    size_t length = size * count;
    (void)curl_easy_getinfo(e->curl, CURLINFO_RESPONSE_CODE, &e->reply->status);
    while (length > 0 && (unsigned char)line[length - 1] <= ' ') {
        length--;
    }
    if (length < sizeof(short_text) &&
        strlen(e->reply->headers) + length + 1 < sizeof e->reply->headers) {
        text_append(e->reply->headers, sizeof e->reply->headers, "\n%.*s", (int)length, line);
    }
    return size * count;
}

short_text http_header(const http_reply *reply, const char *name) {
    short_text text = {""};
    size_t length = strlen(name);
    for (const char *at = strchr(reply->headers, '\n'); at != NULL; at = strchr(at + 1, '\n')) {
        if (strncasecmp(at + 1, name, length) == 0 && at[1 + length] == ':') {
            const char *value = at + length + 2;
            value += strspn(value, " \t");
            text_append(text.chars, sizeof text.chars, "%.*s", (int)strcspn(value, "\n"), value);
            break;
        }
    }
    return text;
}

static size_t pass_body(char *data, size_t size, size_t count, void *user) {
    exchange *e = user;
    if (e->reply->status / 100 == 2) {
        e->status = e->request->receive(data, size * count, e->reply, e->request->user);
        return e->status == TRGA_OK ? size * count : 0;
    }
    e->ignored_bytes += size * count;
    return e->ignored_bytes <= MOST_IGNORED_BYTES ? size * count : 0;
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

static bool configure(exchange *e) {
    CURL *curl = e->curl;
    const http_request *request = e->request;
    long stall = request->stall_seconds > 0 ? request->stall_seconds : USUAL_STALL_SECONDS;
    file_path range = path_format("%" PRIu64 "-", request->first_byte);
    return limit_protocols(curl, strncasecmp(request->url, "https:", strlen("https:")) == 0) &&
           !curl_easy_setopt(curl, CURLOPT_USERAGENT, "triga/" TRGA_VERSION) &&
           !curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L) &&
           !curl_easy_setopt(curl, CURLOPT_NOBODY, (long)(request->receive == NULL)) &&
           !curl_easy_setopt(curl, CURLOPT_RANGE, request->first_byte > 0 ? range.chars : NULL) &&
           !curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, stall) &&
           !curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, stall) &&
           !curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1024L) &&
           !curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, e->cause) &&
           !curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L) &&
           !curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, keep_header) &&
           !curl_easy_setopt(curl, CURLOPT_HEADERDATA, e) &&
           !curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, pass_body) &&
           !curl_easy_setopt(curl, CURLOPT_WRITEDATA, e);
}

/* Asks one URL, and follows no redirect. */
static CURLcode visit(exchange *e, const char *url) {
    const http_request *request = e->request;
    struct curl_slist *headers = NULL;
    if (request->token != NULL && same_origin(request->url, url)) {
        headers =
            curl_slist_append(NULL, path_format("Authorization: Bearer %s", request->token).chars);
        if (headers == NULL) {
            return CURLE_OUT_OF_MEMORY;
        }
    }
    *e->reply = (http_reply){.status = 0};
    bool ready = !curl_easy_setopt(e->curl, CURLOPT_URL, url) &&
                 !curl_easy_setopt(e->curl, CURLOPT_HTTPHEADER, headers);
    CURLcode result = ready ? curl_easy_perform(e->curl) : CURLE_FAILED_INIT;
    (void)curl_easy_setopt(e->curl, CURLOPT_HTTPHEADER, NULL);
    curl_slist_free_all(headers);
    return result;
}

static bool is_final(const exchange *e) {
    const char *header = e->request->final_header;
    return e->reply->status / 100 != 3 ||
           (header != NULL && http_header(e->reply, header).chars[0] != '\0');
}

/* Not left to libcurl, whose older versions pass a token on to another port or scheme. */
static CURLcode follow(exchange *e) {
    CURLcode result = visit(e, e->request->url);
    for (int redirects = 0; result == CURLE_OK && !is_final(e); redirects++) {
        char *next = NULL;
        (void)curl_easy_getinfo(e->curl, CURLINFO_REDIRECT_URL, &next);
        if (next == NULL || redirects == MOST_REDIRECTS) {
            e->cause[0] = '\0';
            return next == NULL ? CURLE_WEIRD_SERVER_REPLY : CURLE_TOO_MANY_REDIRECTS;
        }
        result = visit(e, next);
    }
    return result;
}

static bool may_pass(CURLcode result, long status) {
    switch (result) {
    case CURLE_OK:
        return status == 408 || status == 429 || status >= 500;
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

static void start_curl(void) {
    (void)curl_global_init(CURL_GLOBAL_DEFAULT); /* if it fails, so does curl_easy_init */
}

trga_status http_send(http_reply *reply, const http_request *request) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_curl);
    *reply = (http_reply){.status = 0};
    exchange e = {request, reply, .curl = curl_easy_init()};
    CURLcode result = e.curl != NULL && configure(&e) ? follow(&e) : CURLE_FAILED_INIT;
    curl_easy_cleanup(e.curl);
    reply->may_pass = may_pass(result, reply->status);
    TRY(e.status);
    if (result != CURLE_OK) {
        return FAIL(TRGA_ERROR_IO, "cannot download %s: %s",
                    url_without_password(request->url).chars,
                    e.cause[0] != '\0' ? e.cause : curl_easy_strerror(result));
    }
    if (reply->status >= 400) {
        return FAIL(TRGA_ERROR_IO, "cannot download %s: the server answered %ld",
                    url_without_password(request->url).chars, reply->status);
    }
    return TRGA_OK;
}

bool http_try_again(const http_reply *reply, int failures, double pause_seconds) {
    if (!reply->may_pass || failures >= HTTP_TRIES) {
        return false;
    }
    log_line(TRGA_LOG_WARNING, "%s; trying again", trga_error_message());
    double seconds = failures * (pause_seconds > 0 ? pause_seconds : 1);
    time_t whole = (time_t)seconds;
    (void)nanosleep(&(struct timespec){whole, (long)((seconds - (double)whole) * 1e9)}, NULL);
    return true;
}
