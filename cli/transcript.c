#include "transcript.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "output.h"

/* More than a pipe holds. A writer that could not be killed may go on for ever. */
enum { MOST_LAST_READS = 128 };

/* In one write, and with the bytes as they came: the program may have colours of its own. */
static void show(int rank, const char *text, size_t length, char ending) {
    char line[LONGEST_LINE + 32];
    size_t used = (size_t)snprintf(line, sizeof line, "[rank %d] ", rank);
    memcpy(line + used, text, length);
    line[used + length] = ending;
    (void)fwrite(line, 1, used + length + 1, stderr);
}

/* The rank that an error begins with, or -1. */
static int rank_at_fault(const char *error) {
    static const char start[] = ERROR_PREFIX "rank ";
    if (strncmp(error, start, strlen(start)) != 0) {
        return -1;
    }
    char *end = NULL;
    long rank = strtol(error + strlen(start), &end, 10);
    return end > error + strlen(start) ? (int)rank : -1;
}

static void take_line(transcript *t, int rank, const char *text, size_t length, char ending) {
    if (length < strlen(ERROR_PREFIX) || memcmp(text, ERROR_PREFIX, strlen(ERROR_PREFIX)) != 0) {
        show(rank, text, length, ending);
        return;
    }
    const char *error = text_of("%.*s", (int)length, text);
    int blamed = rank_at_fault(error);
    if (blamed >= 0 && blamed != rank) {
        if (t->echo == NULL) {
            *t = (transcript){t->error, error, rank, blamed};
        }
    } else if (t->error == NULL || strcmp(t->error, error) != 0) {
        t->error = error;
        show(rank, text, length, ending);
    }
}

/* A carriage return alone ends a line too, as a progress bar has it. */
static void take_lines(transcript *t, rank_stream *s, bool to_the_end) {
    size_t start = 0;
    for (size_t i = 0; i < s->used; i++) {
        if (s->line[i] == '\n' ||
            (s->line[i] == '\r' && i + 1 < s->used && s->line[i + 1] != '\n')) {
            take_line(t, s->rank, s->line + start, i - start, s->line[i]);
            start = i + 1;
        }
    }
    if (start < s->used && (to_the_end || s->used - start == sizeof s->line)) {
        take_line(t, s->rank, s->line + start, s->used - start, '\n');
        start = s->used;
    }
    s->used -= start;
    memmove(s->line, s->line + start, s->used);
}

static void finish(transcript *t, rank_stream *s) {
    take_lines(t, s, true);
    close(s->descriptor);
    s->descriptor = -1;
}

bool transcript_read(transcript *t, rank_stream *from) {
    if (from->descriptor < 0) {
        return false;
    }
    ssize_t got = read(from->descriptor, from->line + from->used, sizeof from->line - from->used);
    if (got > 0) {
        from->used += (size_t)got;
        take_lines(t, from, false);
    } else if (got == 0 || (errno != EAGAIN && errno != EINTR)) {
        finish(t, from);
    }
    return got > 0;
}

void transcript_drain(transcript *t, rank_stream *from) {
    for (int i = 0; i < MOST_LAST_READS && transcript_read(t, from); i++) {
    }
    if (from->descriptor >= 0) {
        finish(t, from);
    }
}

void transcript_end(const transcript *t) {
    if (t->echo != NULL && t->error == NULL) {
        show(t->echoed_by, t->echo, strlen(t->echo), '\n');
    }
}
