/* One request over HTTP or HTTPS, through libcurl, which takes its proxies from the environment. */
#ifndef TRIGA_FORMATS_HTTP_H
#define TRIGA_FORMATS_HTTP_H

#include "base/file.h"
#include "base/text.h"

enum { HTTP_TRIES = 3, HTTP_PARTIAL_CONTENT = 206 };

typedef struct http_reply {
    long status;        /* 0 if none came */
    bool may_pass;      /* whether a failure is worth another try */
    char headers[8192]; /* the short ones, each after a newline */
} http_reply;

typedef struct http_request {
    const char *url;
    const char *token;        /* or NULL; sent only to the URL's own scheme, host and port */
    int stall_seconds;        /* to connect, and to bear less than 1 KiB a second; default 20 */
    uint64_t first_byte;      /* to ask for; a server may send the whole file anyway */
    const char *final_header; /* or NULL; a redirect that has it is the reply */

    /* Takes the body of a successful reply, piece by piece. NULL asks for the headers alone. */
    trga_status (*receive)(const char *data, size_t size, const http_reply *reply, void *user);
    void *user;
} http_request;

/* Follows redirects, but never from HTTPS to HTTP. A status of 400 or more is a failure. */
trga_status http_send(http_reply *reply, const http_request *request);

/* Empty if it is absent. */
short_text http_header(const http_reply *reply, const char *name);

/* After a failure, which was the `failures`th in a row: returns false if it is final, and otherwise
 * logs it and waits `failures` times `pause_seconds`, by default 1. */
bool http_try_again(const http_reply *reply, int failures, double pause_seconds);

/* For messages. */
file_path url_without_password(const char *url);

#endif
