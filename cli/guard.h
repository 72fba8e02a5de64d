/* Keeps the processes of a job from outliving the command, however it ends. */
#ifndef TRIGA_CLI_GUARD_H
#define TRIGA_CLI_GUARD_H

#include <stdbool.h>
#include <sys/types.h>

/* Runs `work` in a copy of this process, and returns its exit status. The copy has a session of its
 * own, so that what kills the command's group spares it. Either of the two ends the job if the
 * other dies. Signals for the command go on to the groups made by `guard_fork`. */
int guard_run(int (*work)(void *user), void *user, int most_children);

/* The rest is for `work`. */

/* Forks the leader of a new group, with the signals of a new program. */
pid_t guard_fork(void);

/* Takes the news that a child has ended, stopped or gone on, as waitpid does; 0 if there is none.
 * What is left of a leader's group ends with it. */
pid_t guard_reap(int *status);

void guard_signal_all(int number);

/* Kills every descendant; on systems other than Linux, those that stayed in their group. */
void guard_sweep(void);

typedef struct requests {
    int latest; /* signal that was passed on, or 0 */
    int to_end; /* how many of them asked the job to end */
    bool paused;
} requests;

requests guard_requests(void);

#endif
