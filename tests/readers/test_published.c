/* Published datasets and their download, from a server on loopback. */
#include <arpa/inet.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "data/readers/published.h"
#include "formats/download.h"
#include "readers/idx_files.h"

/* Serves the folder "served". Each request takes a letter of the script, while any is left:
 * b for busy, c to cut the body short, r to redirect, s to stall, and anything else to behave. */
typedef struct server {
    int socket;
    pthread_t thread;
    const char *script;
    file_path url;
    atomic_int requests;
    atomic_bool stopping;
} server;

static char target[200]; /* of the latest request */

static void answer(int client, char act) {
    char request[2048] = "";
    for (size_t used = 0; strstr(request, "\r\n\r\n") == NULL; used++) {
        if (used + 1 == sizeof request || read(client, request + used, 1) != 1) {
            return;
        }
    }
    (void)sscanf(request, "GET %199s", target);
    char *body = NULL;
    size_t size = 0;
    bool found =
        file_read(&body, &size, path_join("served", path_name(target)).chars, 1 << 20) == TRGA_OK;
    int code = act == 'b' ? 503 : act == 'r' ? 302 : found ? 200 : 404;
    file_path head =
        path_format("HTTP/1.0 %d\r\nLocation: /moved/%s\r\nContent-Length: %zu\r\n\r\n", code,
                    path_name(target), size);
    (void)send(client, head.chars, strlen(head.chars), MSG_NOSIGNAL);
    (void)send(client, found ? body : "", act == 'c' || act == 's' ? size / 2 : size, MSG_NOSIGNAL);
    while (act == 's' && read(client, request, 1) > 0) {
    }
    memory_free(body);
}

static void *serve(void *argument) {
    server *s = argument;
    for (int client; (client = accept(s->socket, NULL, NULL)) >= 0; close(client)) {
        if (s->stopping) {
            close(client);
            break;
        }
        s->requests++;
        answer(client, (char)(*s->script != '\0' ? *s->script++ : '-'));
    }
    return NULL;
}

static published_file publish(const char *name, const char *contents, size_t size) {
    append_gzipped(path_join("served", name).chars, contents, size);
    XXH128_hash_t hash = XXH3_128bits(contents, size);
    return (published_file){name, size, hash.high64, hash.low64};
}

static published_set tiny = {.name = "tiny", .package = "tiny-data", .mirror_variable = "TINY_URL"};
static server mock;

static void listen_on_loopback(const char *script) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    mock = (server){.socket = socket(AF_INET, SOCK_STREAM, 0), .script = script};
    assert_false(mock.socket < 0 || bind(mock.socket, (struct sockaddr *)&address, length) ||
                 listen(mock.socket, 8) ||
                 getsockname(mock.socket, (struct sockaddr *)&address, &length));
    mock.url = path_format("http://127.0.0.1:%d", ntohs(address.sin_port));

    assert_ok(folder_make("served"));
    tiny.url = mock.url.chars;
    tiny.train = tiny.test = (published_split){publish("images.gz", IMAGES, sizeof IMAGES - 1),
                                               publish("labels.gz", LABELS, sizeof LABELS - 1)};
    file_path here;
    assert_non_null(getcwd(here.chars, sizeof here.chars));
    assert_false(setenv("no_proxy", "*", 1) || setenv("TRIGA_DATA_PATH", "", 1) ||
                 setenv("XDG_CACHE_HOME", here.chars, 1) ||
                 setenv("TRIGA_FASHION_MNIST_URL", mock.url.chars, 1));
}

static void start_server(const char *script) {
    listen_on_loopback(script);
    assert_int_equal(pthread_create(&mock.thread, NULL, serve, &mock), 0);
}

static void stop_server(int expected_requests) {
    struct sockaddr_in address;
    socklen_t length = sizeof address;
    int waker = socket(AF_INET, SOCK_STREAM, 0);
    mock.stopping = true;
    assert_false(waker < 0 || getsockname(mock.socket, (struct sockaddr *)&address, &length) ||
                 connect(waker, (struct sockaddr *)&address, length) ||
                 pthread_join(mock.thread, NULL) || close(waker) || close(mock.socket));
    if (expected_requests >= 0) {
        assert_int_equal(mock.requests, expected_requests);
    }
}

static trga_status open_tiny(void) {
    trga_dataset *data = NULL;
    trga_status status = published_open(&data, NULL, &tiny, &(trga_dataset_options){.size = 0},
                                        &(class_list){.count = 0});
    trga_dataset_free(data);
    return status;
}

TEST(files_are_downloaded_once_and_again_if_the_cache_is_damaged) {
    start_server("r");
    assert_ok(open_tiny());
    assert_contains(scratch_log(), "downloading http://127.0.0.1");
    assert_ok(open_tiny());
    assert_int_equal(mock.requests, 3);
    WRITE("triga/tiny/labels.gz", "\0\0\x08\1\0\0\0\3\1\1\1");
    assert_ok(open_tiny());
    assert_contains(scratch_log(), "labels.gz is damaged");
    assert_int_equal(scratch_count("triga/tiny"), 2);
    stop_server(4);
}

TEST(installed_files_are_verified_and_never_replaced) {
    start_server("");
    assert_int_equal(setenv("TRIGA_DATA_PATH", "absent::installed", 1), 0);
    WRITE("installed/tiny/images.gz", IMAGES);
    WRITE("installed/tiny/labels.gz", LABELS);
    assert_ok(open_tiny());
    WRITE("installed/tiny/labels.gz", "\0\0\x08\1\0\0\0\3\1\1\1");
    assert_fails(open_tiny(), TRGA_ERROR_INVALID, "installed/tiny/labels.gz does not have the pub");
    stop_server(0);
}

TEST(a_wrong_missing_or_oversized_download_is_not_kept) {
    static const char endless[10000];
    trga_dataset *data = NULL;
    start_server("");
    assert_fails(trga_dataset_open(&data, NULL, "fashion-mnist", NULL), TRGA_ERROR_IO, "404");
    assert_message("TRIGA_FASHION_MNIST_URL");
    WRITE("served/labels.gz", "<html>Please sign in</html>");
    assert_fails(open_tiny(), TRGA_ERROR_IO, "checksum");
    WRITE("served/labels.gz", endless);
    assert_fails(open_tiny(), TRGA_ERROR_IO, "larger than");
    assert_int_equal(scratch_count("triga/tiny"), 0);
    stop_server(3);
}

TEST(two_processes_may_download_at_once) {
    listen_on_loopback("");
    pid_t child = fork();
    if (child == 0) {
        _exit((int)open_tiny());
    }
    int outcome = -1;
    assert_int_equal(pthread_create(&mock.thread, NULL, serve, &mock), 0);
    assert_ok(open_tiny());
    assert_true(waitpid(child, &outcome, 0) == child && outcome == 0);
    assert_int_equal(scratch_count("triga/tiny"), 2);
    stop_server(-1);
}

static trga_status accept_any(const char *draft, void *user) {
    (void)draft;
    (void)user;
    return TRGA_OK;
}

static trga_status fetch(const char *folder_url) {
    scratch_write_text("served/note", "the whole note");
    file_path url = path_join(folder_url, "note");
    return download(&(download_request){url.chars, "got/note", .most_bytes = 100,
                                        .stall_seconds = 1, .pause_seconds = 0.001,
                                        .verify = accept_any});
}

TEST(faults_that_may_pass_get_three_tries) {
    start_server("bbbcs");
    file_path url = path_format("http://me:secret@%s", mock.url.chars + strlen("http://"));
    assert_fails(fetch(url.chars), TRGA_ERROR_IO, "503");
    assert_int_equal(scratch_count("got"), 0);
    assert_ok(fetch(url.chars));
    assert_string_equal(scratch_read("got/note", NULL), "the whole note");
    assert_null(strstr(scratch_log(), "secret"));
    stop_server(6);
}

TEST(a_proxy_in_the_environment_is_used) {
    start_server("");
    assert_false(unsetenv("no_proxy") || unsetenv("NO_PROXY") ||
                 setenv("http_proxy", mock.url.chars, 1));
    assert_ok(fetch(mock.url.chars));
    stop_server(1);
    assert_contains(target, mock.url.chars); /* only a proxy is told the whole address */
}

TEST(the_installed_fashion_mnist_has_its_published_checksums) {
    if (!path_is_folder("/usr/share/datasets/fashion-mnist")) {
        skip();
    }
    trga_dataset *training = NULL;
    trga_dataset *validation = NULL;
    start_server("");
    assert_int_equal(unsetenv("TRIGA_DATA_PATH"), 0);
    assert_ok(trga_dataset_open(&training, &validation, "fashion-mnist", NULL));
    assert_int_equal(trga_dataset_size(training), 60000);
    assert_int_equal(trga_dataset_size(validation), 10000);
    assert_string_equal(trga_dataset_class_name(validation, 9), "Ankle boot");
    trga_dataset_free(training);
    trga_dataset_free(validation);
    stop_server(0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(files_are_downloaded_once_and_again_if_the_cache_is_damaged),
        SCRATCH_TEST(installed_files_are_verified_and_never_replaced),
        SCRATCH_TEST(a_wrong_missing_or_oversized_download_is_not_kept),
        SCRATCH_TEST(two_processes_may_download_at_once),
        SCRATCH_TEST(faults_that_may_pass_get_three_tries),
        SCRATCH_TEST(a_proxy_in_the_environment_is_used),
        SCRATCH_TEST(the_installed_fashion_mnist_has_its_published_checksums),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
