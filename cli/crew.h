/* One start of this host's ranks, watched until the last has ended. */
#ifndef TRIGA_CLI_CREW_H
#define TRIGA_CLI_CREW_H

#include <stdbool.h>

typedef struct crew_plan {
    char *const *arguments; /* the program first, and NULL last */
    int first_rank, size;
    double timeout; /* seconds that a rank may stay stopped */
} crew_plan;

typedef struct verdict {
    int exit_status;
    const char *failure; /* the first, or NULL if there is none to report */
    bool final;          /* another start would fail alike, or is not wanted */
} verdict;

/* Under guard_run. Each rank gets this process's variables, with RANK and LOCAL_RANK. */
verdict crew_run(const crew_plan *plan);

void set_number_variable(const char *name, long long value);

#endif
