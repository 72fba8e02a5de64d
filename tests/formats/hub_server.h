/* A Hub on loopback with one model, me/net, whose files are those in the folder "served". As on the
 * real one, JSON files come after a redirect within the Hub, and others from a store elsewhere. */
#ifndef TRIGA_TESTS_HUB_SERVER_H
#define TRIGA_TESTS_HUB_SERVER_H

#include <arpa/inet.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/file.h"
#include "base/memory.h"
#include "support/scratch.h"

enum { HUB, STORE, STOP };

/* Tests touch it only between calls of the library, when the server is idle. */
static struct {
    struct pollfd listeners[3];
    int stop;
    short_text urls[2];
    pthread_t thread;
    const char *_Atomic commit;
    const char *_Atomic tag;    /* if set, in place of every hash */
    atomic_int refusal;         /* if set, the status of every answer */
    const char *_Atomic script; /* a letter per request of the store: c to cut the body
                                   short, w to ignore the range, x to change a byte */
    pthread_mutex_t mutex;
    char requests[2][16384]; /* whole, by server */
} hub = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static void send_text(int client, file_path text) {
    (void)send(client, text.chars, strlen(text.chars), MSG_NOSIGNAL);
}

static void send_file(int client, const char *request, const char *headers, const char *path,
                      char act) {
    char *body = NULL;
    size_t size = 0;
    if (file_read(&body, &size, path, 1 << 20) != TRGA_OK) {
        send_text(client, path_format("HTTP/1.0 503\r\n\r\n"));
        return;
    }
    const char *asked = act != 'w' ? strstr(request, "Range: bytes=") : NULL;
    size_t first = asked != NULL ? strtoul(asked + strlen("Range: bytes="), NULL, 10) : 0;
    size_t count = size - first;
    body[size - 1] = (char)(body[size - 1] ^ (act == 'x'));
    send_text(client, path_format("HTTP/1.0 %d\r\n%sContent-Length: %zu\r\n\r\n",
                                  asked != NULL ? 206 : 200, headers, count));
    if (request[0] == 'G') {
        (void)send(client, body + first, act == 'c' ? count / 2 : count, MSG_NOSIGNAL);
    }
    memory_free(body);
}

static void answer_as_hub(int client, const char *request, const char *target, const char *path) {
    bool is_small = strstr(path, ".json") != NULL;
    short_text hash;
    if (hub.refusal != 0) {
        send_text(client, path_format("HTTP/1.0 %d\r\n\r\n", hub.refusal));
    } else if (strstr(target, "/me/net/resolve/") == NULL ||
               digest_file(&hash, is_small ? DIGEST_GIT_BLOB : DIGEST_SHA256, path) != TRGA_OK) {
        send_text(client, path_format("HTTP/1.0 404\r\nX-Error-Code: EntryNotFound\r\n\r\n"));
    } else if (!is_small) {
        int descriptor = -1;
        uint64_t size = 0;
        (void)file_open(&descriptor, &size, path);
        file_close(descriptor);
        send_text(client,
                  path_format("HTTP/1.0 302\r\nLocation: %s/%s\r\nx-repo-commit: %s\r\n"
                              "x-linked-etag: \"%s\"\r\nx-linked-size: %zu\r\nETag: \"0\"\r\n\r\n",
                              hub.urls[STORE].chars, path_name(path), hub.commit, hash.chars,
                              (size_t)size));
    } else if (strstr(target, "/api/") == NULL) {
        send_text(client, path_format("HTTP/1.0 307\r\nLocation: /api/me/net/resolve/%s\r\n\r\n",
                                      path_name(path)));
    } else {
        file_path headers = path_format("X-Repo-Commit: %s\r\nETag: W/\"%s\"\r\n", hub.commit,
                                        hub.tag != NULL ? hub.tag : hash.chars);
        send_file(client, request, headers.chars, path, '-');
    }
}

static void answer(int client, int server) {
    char request[2048] = "";
    char target[300] = "";
    for (size_t used = 0; strstr(request, "\r\n\r\n") == NULL; used++) {
        if (used + 1 == sizeof request || read(client, request + used, 1) != 1) {
            return;
        }
    }
    pthread_mutex_lock(&hub.mutex);
    text_append(hub.requests[server], sizeof hub.requests[server], "%s", request);
    pthread_mutex_unlock(&hub.mutex);
    (void)sscanf(request, "%*s %299s", target);
    file_path path = path_join("served", path_name(target));
    if (server == HUB) {
        answer_as_hub(client, request, target, path.chars);
    } else {
        const char *script = hub.script;
        hub.script = script + (*script != '\0');
        send_file(client, request, "", path.chars, *script);
    }
}

static void *serve(void *unused) {
    while (poll(hub.listeners, 3, -1) > 0 && hub.listeners[STOP].revents == 0) {
        int server = hub.listeners[HUB].revents != 0 ? HUB : STORE;
        int client = accept(hub.listeners[server].fd, NULL, NULL);
        if (client >= 0) {
            answer(client, server);
            close(client);
        }
    }
    return unused;
}

/* What a server was asked since the last call. */
static const char *requests_of(int server) {
    static char copy[sizeof hub.requests[0]];
    pthread_mutex_lock(&hub.mutex);
    memcpy(copy, hub.requests[server], sizeof copy);
    hub.requests[server][0] = '\0';
    pthread_mutex_unlock(&hub.mutex);
    return copy;
}

static void listen_on_loopback(int server) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    assert_false(listener < 0 || bind(listener, (struct sockaddr *)&address, length) ||
                 listen(listener, 8) ||
                 getsockname(listener, (struct sockaddr *)&address, &length));
    hub.listeners[server] = (struct pollfd){listener, .events = POLLIN};
    (void)snprintf(hub.urls[server].chars, sizeof(short_text), "http://127.0.0.1:%d",
                   ntohs(address.sin_port));
    (void)requests_of(server);
}

#define FIRST_COMMIT "1111111111111111111111111111111111111111"

/* The cache is "home/hub". */
static int hub_start(void **state) {
    static const char *const unset[] = {"HF_TOKEN",
                                        "HF_TOKEN_PATH",
                                        "HF_HUB_CACHE",
                                        "HF_HUB_OFFLINE",
                                        "HUGGINGFACE_HUB_CACHE",
                                        "HF_HUB_DISABLE_IMPLICIT_TOKEN",
                                        "HF_HUB_ETAG_TIMEOUT",
                                        "XDG_CACHE_HOME",
                                        "NO_PROXY"};
    int ends[2] = {-1, -1};
    assert_false(scratch_enter(state) || pipe(ends));
    listen_on_loopback(HUB);
    listen_on_loopback(STORE);
    hub.listeners[STOP] = (struct pollfd){ends[0], .events = POLLIN};
    hub.stop = ends[1];
    hub.commit = FIRST_COMMIT;
    hub.tag = NULL;
    hub.refusal = 0;
    hub.script = "";
    for (size_t i = 0; i < sizeof unset / sizeof *unset; i++) {
        assert_false(unsetenv(unset[i]));
    }
    assert_false(setenv("no_proxy", "*", 1) || setenv("HF_HOME", "home", 1) ||
                 setenv("HF_ENDPOINT", hub.urls[HUB].chars, 1));
    assert_ok(folder_make("served"));
    return pthread_create(&hub.thread, NULL, serve, NULL);
}

static int hub_stop(void **state) {
    assert_false(close(hub.stop) || pthread_join(hub.thread, NULL) ||
                 close(hub.listeners[HUB].fd) || close(hub.listeners[STORE].fd) ||
                 close(hub.listeners[STOP].fd));
    return scratch_leave(state);
}

#define HUB_TEST(name) cmocka_unit_test_setup_teardown(name, hub_start, hub_stop)

#endif
