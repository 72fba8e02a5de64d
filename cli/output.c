/* Results, messages, and the terminal's status line. */
#include "output.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static bool on_terminal;
static bool in_colour;
static int result_errno;  /* of the first write to standard output that failed */
static int own_rank = -1; /* among several processes */
static bool blames_another;

/* The library may log from any thread, so the lock guards standard error and what follows. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int status_length;
static FILE *held; /* NULL once released */
static char *held_text;
static size_t held_size;

int status_width(void) {
    struct winsize size = {0};
    if (!on_terminal || own_rank > 0) {
        return 0;
    }
    /* Some terminals wrap as soon as their last column is written. */
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col - 1 : 79;
}

static void replace_status(const char *line) {
    int width = status_width();
    int length = (int)strnlen(line, (size_t)width);
    while (length > 0 && (line[length] & 0xC0) == 0x80) {
        length--; /* to the start of a UTF-8 character */
    }
    int covered = status_length < width ? status_length : width;
    if (length > 0 || covered > 0) {
        (void)fprintf(stderr, "\r%-*.*s\r", covered, length, line);
    }
    status_length = length;
}

void print_status(const char *line) {
    pthread_mutex_lock(&lock);
    replace_status(line);
    pthread_mutex_unlock(&lock);
}

typedef struct label {
    const char *plain, *coloured;
    bool may_wait;
} label;

static void print_message(label kind, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));

static void print_message(label kind, const char *format, va_list arguments) {
    if (own_rank > 0 && kind.may_wait) {
        return;
    }
    char *line = format_new(format, arguments);
    text_clean(line, true);
    char rank[24] = "";
    if (own_rank >= 0 && !kind.may_wait && !blames_another) {
        (void)snprintf(rank, sizeof rank, "rank %d: ", own_rank);
        trga_world_abort(line);
    }
    pthread_mutex_lock(&lock);
    bool waits = kind.may_wait && held != NULL;
    replace_status(waits ? line : ""); /* a download, say, should not pass in silence */
    (void)fprintf(waits ? held : stderr, "%s%s%s\n", in_colour ? kind.coloured : kind.plain, rank,
                  line);
    pthread_mutex_unlock(&lock);
    free(line);
}

void print_notice(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_message((label){"", "", true}, format, arguments);
    va_end(arguments);
}

void print_warning(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_message((label){WARNING_PREFIX, "triga: \033[1;33mwarning:\033[0m ", true}, format,
                  arguments);
    va_end(arguments);
}

void print_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_message((label){ERROR_PREFIX, "triga: \033[1;31merror:\033[0m ", false}, format,
                  arguments);
    va_end(arguments);
}

void print_failure(trga_status status) {
    blames_another |= own_rank >= 0 && status == TRGA_ERROR_RANK;
    print_error("%s", trga_error_message());
}

int exit_status_of(trga_status status) {
    bool refused = status == TRGA_ERROR_INVALID || status == TRGA_ERROR_UNSUPPORTED ||
                   status == TRGA_ERROR_MEMORY;
    return refused ? EXIT_USAGE : EXIT_FAILED;
}

bool output_blames_another(void) {
    return blames_another;
}

static void stop_holding(bool print) {
    pthread_mutex_lock(&lock);
    replace_status("");
    if (held != NULL) {
        if (fclose(held) == 0 && print) {
            (void)fputs(held_text, stderr);
        }
        free(held_text);
        held = NULL;
    }
    pthread_mutex_unlock(&lock);
}

void output_join(int rank) {
    own_rank = rank;
    if (rank > 0) {
        stop_holding(false);
    }
}

void output_release(void) {
    stop_holding(true);
}

static void write_text(const char *text, const char *ending) {
    if (own_rank > 0) {
        return;
    }
    print_status("");
    if ((printf("%s%s", text, ending) < 0 || fflush(stdout) == EOF) && result_errno == 0) {
        result_errno = errno;
    }
}

/* Carriage returns are left out: in text they mostly come with a line break. */
void print_prose(const char *text, size_t length) {
    char *piece = allocated(malloc(length + 1));
    size_t used = 0;
    for (size_t i = 0; i <= length; i++) {
        if (i == length || text[i] == '\n' || text[i] == '\t') {
            piece[used] = '\0';
            text_clean(piece, true);
            write_text(piece, i == length ? "" : (char[]){text[i], '\0'});
            used = 0;
        } else if (text[i] != '\r') {
            piece[used++] = (char)(text[i] == '\0' ? '?' : text[i]);
        }
    }
    free(piece);
}

void print_result(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *line = format_new(format, arguments);
    va_end(arguments);
    text_clean(line, true);
    write_text(line, "\n");
    free(line);
}

void print_json(json_t *object) {
    char *line = allocated(json_dumps(allocated(object), JSON_ENSURE_ASCII));
    write_text(line, "\n");
    free(line);
    json_decref(object);
}

bool output_is_open(void) {
    return result_errno == 0 || own_rank >= 0;
}

json_t *json_figure(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *json_text(const char *text) {
    char *copy = allocated(strdup(text));
    text_clean(copy, false);
    json_t *string = json_string(copy);
    free(copy);
    return string;
}

static void print_log(trga_log_level level, const char *line, void *user) {
    (void)user;
    if (level == TRGA_LOG_WARNING) {
        print_warning("%s", line);
    } else {
        print_notice("%s", line);
    }
}

void output_mute(bool muted) {
    trga_set_log(muted ? NULL : print_log, NULL);
}

void output_open(void) {
    /* Were a standard stream closed, a file of the run could take its number and its output. */
    int descriptor = 0;
    do {
        descriptor = open("/dev/null", O_RDWR);
    } while (descriptor >= 0 && descriptor <= STDERR_FILENO);
    if (descriptor >= 0) {
        close(descriptor);
    }
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);

    const char *term = getenv("TERM");
    const char *no_colour = getenv("NO_COLOR");
    on_terminal = isatty(STDERR_FILENO) && (term == NULL || strcmp(term, "dumb") != 0);
    in_colour = on_terminal && (no_colour == NULL || no_colour[0] == '\0');
    held = allocated(open_memstream(&held_text, &held_size));
    output_mute(false);
}

int output_close(int status) {
    stop_holding(status != EXIT_USAGE);
    /* A reader that has gone away, as `head` does, wanted no more. */
    if (status == EXIT_DONE && result_errno != 0 && result_errno != EPIPE) {
        print_error("cannot write to standard output: %s", strerror(result_errno));
        return EXIT_FAILED;
    }
    return status;
}
