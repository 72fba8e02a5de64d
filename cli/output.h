/* Standard output and standard error. Every line is cleaned of control characters on its way out,
 * and is given without its newline. */
#ifndef TRIGA_CLI_OUTPUT_H
#define TRIGA_CLI_OUTPUT_H

#include <jansson.h>

#include "text.h"

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_USAGE = 2, EXIT_SIGNALLED = 128 };

/* How such lines begin where there is no colour. */
#define WARNING_PREFIX "triga: warning: "
#define ERROR_PREFIX "triga: error: "

/* Routes the library's log here, and keeps a closed pipe from ending the process. */
void output_open(void);

/* For one of several processes. Only rank 0 then prints results and notices. An error of its own
 * names its rank, and is told to the others. */
void output_join(int rank);

/* Whether a failure that was printed is another process's. */
bool output_blames_another(void);

/* Returns the exit status: `status`, or a failure if the results could not be written. */
int output_close(int status);

/* ---- Standard output ------------------------------------------------------------------------ */

void print_result(const char *format, ...) PRINTF_LIKE(1);

/* Prints a piece of running text at once, with its line breaks and tabs, and without a newline. */
void print_prose(const char *text, size_t length);

/* Prints the object on one line, and releases it. */
void print_json(json_t *object);

/* False once a result could not be written, as when the reader has gone away. A process that others
 * work with goes on regardless. */
bool output_is_open(void);

/* A JSON number, or null for what is not finite. */
json_t *json_figure(double value);

/* A JSON string from any bytes. */
json_t *json_text(const char *text);

/* ---- Standard error ------------------------------------------------------------------------- */

/* Notices and warnings are held back until output_release, so that a command that is refused prints
 * its one line and nothing else. */
void print_notice(const char *format, ...) PRINTF_LIKE(1);
void print_warning(const char *format, ...) PRINTF_LIKE(1);
void output_release(void);

/* Drops the library's notices and warnings, or takes them again. */
void output_mute(bool muted);

void print_error(const char *format, ...) PRINTF_LIKE(1);

/* `return REFUSE("...");` in a function that returns whether it succeeded. */
#define REFUSE(...) (print_error(__VA_ARGS__), false)

void print_failure(trga_status status);

/* Whether a call of the library succeeded. If not, prints its message. */
static inline bool succeeded(trga_status status) {
    return status == TRGA_OK || (print_failure(status), false);
}

/* The exit status for a failed call that both checks its input and does the work. */
int exit_status_of(trga_status status);

/* The columns that a status line may fill, or 0 if standard error is not a terminal. */
int status_width(void);

/* Shows a line on the terminal until the next output replaces it. */
void print_status(const char *line);

#endif
