#include "crew.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guard.h"
#include "setup.h"
#include "transcript.h"

/* Seconds from the first failure. Until the first, the others may end by themselves, and say why.
 */
#define UNTIL_SIGTERM 1.0
#define UNTIL_SIGKILL 4.0

enum { TICK_MS = 200, STREAMS = 2 };

typedef struct member {
    pid_t process;        /* 0 unless it is running */
    double stopped_since; /* or 0 */
    bool frozen;          /* so it was killed */
    int status;           /* of waitpid */
    int place;            /* from 1, among those that failed before they were told to end; or 0 */
} member;

typedef struct crew {
    const crew_plan *plan;
    member *members;
    rank_stream *streams;
    struct pollfd *interests; /* one for each stream */
    transcript transcript;
    int running, failures;
    double ending_since; /* or 0 */
    bool told_to_end;
    int obeyed; /* the user's signal, if a rank has ended with it */
} crew;

/* ---- Starting ------------------------------------------------------------------------------- */

void set_number_variable(const char *name, long long value) {
    (void)setenv(name, text_of("%lld", value), 1);
}

/* Rank 0 has the command's own standard input and output, so its results can be piped on. */
static _Noreturn void become_rank(const crew_plan *plan, int index, const int *writers) {
    int rank = plan->first_rank + index;
    if (rank != 0) {
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
        dup2(writers[0], STDOUT_FILENO);
    }
    dup2(writers[1], STDERR_FILENO);
    set_number_variable("RANK", rank);
    set_number_variable("LOCAL_RANK", index);
    execvp(plan->arguments[0], plan->arguments);
    (void)dprintf(STDERR_FILENO, ERROR_PREFIX "cannot run %s: %s\n", plan->arguments[0],
                  strerror(errno));
    _exit(EXIT_USAGE);
}

/* Returns the end to write to, or -1. */
static int open_stream(rank_stream *stream) {
    int ends[2];
    if (pipe(ends) != 0) {
        return -1;
    }
    (void)fcntl(ends[0], F_SETFL, O_NONBLOCK);
    (void)fcntl(ends[0], F_SETFD, FD_CLOEXEC);
    (void)fcntl(ends[1], F_SETFD, FD_CLOEXEC);
    stream->descriptor = ends[0];
    return ends[1];
}

/* Returns why it could not, or NULL. */
static const char *start_rank(crew *c, int index) {
    rank_stream *own = &c->streams[STREAMS * index];
    int writers[STREAMS] = {open_stream(&own[0]), open_stream(&own[1])};
    pid_t process = writers[0] >= 0 && writers[1] >= 0 ? guard_fork() : -1;
    if (process == 0) {
        become_rank(c->plan, index, writers);
    }
    const char *failure =
        process < 0 ? text_of("cannot start rank %d: %s", own->rank, strerror(errno)) : NULL;
    for (int i = 0; i < STREAMS; i++) {
        if (writers[i] >= 0) {
            close(writers[i]);
        }
    }
    c->members[index].process = process > 0 ? process : 0;
    c->running += process > 0;
    return failure;
}

/* ---- Watching ------------------------------------------------------------------------------- */

/* As a shell gives it. */
static int shell_status(int status) {
    return WIFSIGNALED(status) ? EXIT_SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status);
}

static void begin_ending(crew *c) {
    c->ending_since = c->ending_since > 0 ? c->ending_since : seconds_now();
}

/* One that obeys the user's signal has not failed, so the others have their time to save. */
static void note_change(crew *c, member *m, int status) {
    if (!WIFEXITED(status) && !WIFSIGNALED(status)) {
        m->stopped_since = WIFSTOPPED(status) ? seconds_now() : 0;
        return;
    }
    m->process = 0;
    m->status = status;
    c->running--;
    int asked = guard_requests().latest;
    if (asked != 0 && shell_status(status) == EXIT_SIGNALLED + asked) {
        c->obeyed = asked;
    } else if (shell_status(status) != EXIT_DONE && !c->told_to_end) {
        m->place = ++c->failures;
        begin_ending(c);
    }
}

static void reap(crew *c) {
    int status = 0;
    for (pid_t process = 0; (process = guard_reap(&status)) != 0;) {
        for (int i = 0; i < c->plan->size; i++) {
            if (c->members[i].process == process) {
                note_change(c, &c->members[i], status);
            }
        }
    }
}

/* A host's only rank has no neighbour whose failure would show that it is frozen. */
static void kill_the_frozen(crew *c, requests asked) {
    double now = seconds_now();
    bool awaited = c->ending_since > 0 || asked.to_end > 0;
    for (member *m = c->members; m < c->members + c->plan->size; m++) {
        if (m->process == 0 || m->stopped_since == 0) {
            continue;
        }
        if (asked.paused) {
            m->stopped_since = now;
        } else if (now - m->stopped_since > (awaited ? UNTIL_SIGTERM : c->plan->timeout)) {
            m->frozen = true;
            kill(-m->process, SIGKILL);
        }
    }
}

static void hasten(crew *c) {
    requests asked = guard_requests();
    if (asked.to_end > 1) {
        begin_ending(c);
    }
    kill_the_frozen(c, asked);
    double waited = c->ending_since > 0 ? seconds_now() - c->ending_since : 0;
    if (waited > UNTIL_SIGKILL) {
        guard_signal_all(SIGKILL);
    } else if (waited > UNTIL_SIGTERM && !c->told_to_end) {
        guard_signal_all(SIGTERM);
    }
    c->told_to_end = waited > UNTIL_SIGTERM;
}

/* SIGCHLD cuts the wait short. */
static void watch(crew *c) {
    int count = STREAMS * c->plan->size;
    for (reap(c); c->running > 0; reap(c)) {
        hasten(c);
        for (int i = 0; i < count; i++) {
            c->interests[i] = (struct pollfd){.fd = c->streams[i].descriptor, .events = POLLIN};
        }
        (void)poll(c->interests, (nfds_t)count, TICK_MS);
        for (int i = 0; i < count; i++) {
            if (c->interests[i].revents != 0) {
                (void)transcript_read(&c->transcript, &c->streams[i]);
            }
        }
    }
}

/* ---- The verdict ---------------------------------------------------------------------------- */

/* The order of exits says least, since the rank at fault may be the slowest to end. */
static int suspicion(const crew *c, int index) {
    const member *m = &c->members[index];
    const transcript *t = &c->transcript;
    int step = c->plan->size + 1;
    if (m->frozen) {
        return 4 * step;
    }
    if (t->echo != NULL && t->blamed == c->plan->first_rank + index && c->failures > 0 &&
        shell_status(m->status) != EXIT_DONE) {
        return 3 * step;
    }
    return m->place == 0 ? 0 : (WIFSIGNALED(m->status) ? 2 : 1) * step - m->place;
}

static const char *describe_end(const member *m) {
    if (m->frozen || (m->place == 0 && WIFSIGNALED(m->status))) {
        return text_of("was %s, and has been killed", m->frozen ? "frozen" : "stuck");
    }
    if (WIFEXITED(m->status)) {
        return text_of("exited with status %d", WEXITSTATUS(m->status));
    }
    return text_of("ended with signal %d%s", WTERMSIG(m->status),
                   WTERMSIG(m->status) == SIGKILL ? ", perhaps for lack of memory" : "");
}

static verdict judge(const crew *c) {
    int first = 0;
    for (int i = 1; i < c->plan->size; i++) {
        first = suspicion(c, i) > suspicion(c, first) ? i : first;
    }
    requests asked = guard_requests();
    if (suspicion(c, first) == 0) {
        int number = c->told_to_end ? asked.latest : c->obeyed;
        return (verdict){number != 0 ? EXIT_SIGNALLED + number : EXIT_DONE, NULL, true};
    }
    const member *m = &c->members[first];
    int rank = c->plan->first_rank + first;
    int status = m->frozen ? EXIT_FAILED : shell_status(m->status);
    const transcript *t = &c->transcript;
    const char *failure = text_of("rank %d %s", rank, describe_end(m));
    if (t->echo != NULL && t->error == NULL && t->blamed != rank && WIFEXITED(m->status)) {
        failure = text_of("%s, because of rank %d", failure, t->blamed);
    }
    bool refused = status == EXIT_USAGE;
    return (verdict){status, refused && t->error != NULL ? NULL : failure,
                     refused || asked.to_end > 0 || c->obeyed != 0};
}

verdict crew_run(const crew_plan *plan) {
    int count = STREAMS * plan->size;
    crew c = {.plan = plan,
              .members = allocated(calloc((size_t)plan->size, sizeof *c.members)),
              .streams = allocated(calloc((size_t)count, sizeof *c.streams)),
              .interests = allocated(calloc((size_t)count, sizeof *c.interests))};
    for (int i = 0; i < count; i++) {
        c.streams[i].descriptor = -1;
        c.streams[i].rank = plan->first_rank + i / STREAMS;
    }
    const char *unstarted = NULL;
    for (int i = 0; unstarted == NULL && i < plan->size; i++) {
        unstarted = start_rank(&c, i);
    }
    if (unstarted == NULL) {
        watch(&c);
    }
    guard_sweep();
    for (int i = 0; i < count; i++) {
        transcript_drain(&c.transcript, &c.streams[i]);
    }
    transcript_end(&c.transcript);
    verdict found = unstarted != NULL ? (verdict){EXIT_FAILED, unstarted, true} : judge(&c);
    free(c.members);
    free(c.streams);
    free(c.interests);
    return found;
}
