/* Copies what ranks print to standard error, in whole lines that begin with the rank. An error of
 * triga's that several of them report is shown once. */
#ifndef TRIGA_CLI_TRANSCRIPT_H
#define TRIGA_CLI_TRANSCRIPT_H

#include <stdbool.h>
#include <stddef.h>

enum { LONGEST_LINE = 1 << 14 }; /* longer ones are broken */

typedef struct rank_stream {
    int descriptor; /* never blocks; -1 once it has ended */
    int rank;
    size_t used;
    char line[LONGEST_LINE];
} rank_stream;

/* Starts zeroed. */
typedef struct transcript {
    const char *error; /* the latest that a rank gave as its own */

    /* The first error that is about another rank. It waits for that rank's own words. */
    const char *echo;
    int echoed_by, blamed;
} transcript;

/* Returns whether there was anything to read. */
bool transcript_read(transcript *t, rank_stream *from);

/* Takes what is left, and closes the stream. */
void transcript_drain(transcript *t, rank_stream *from);

/* Shows the echo, if that is all that was said of the failure. */
void transcript_end(const transcript *t);

#endif
