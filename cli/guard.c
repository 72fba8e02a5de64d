#include "guard.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#include "setup.h"
#include "signals.h"

/* A process that is stuck in the kernel outlasts SIGKILL, and is not awaited for ever. */
enum { SWEEP_ROUNDS = 1000, SWEEP_PAUSE_NS = 10 * 1000 * 1000 };

static const int passed_on[] = {SIGINT,  SIGTERM, SIGHUP,  SIGQUIT,
                                SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT};

/* Held to make or reap a child, so that no number is signalled once it is free for another. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int *leaders; /* 0 where there is none */
static int leader_count;
static int lifeline[2]; /* ends when the command does */

static atomic_int latest, to_end;
static atomic_bool paused;

/* ---- Descendants ---------------------------------------------------------------------------- */

/* Orphans become this process's children from now on, in place of init's. */
static void adopt_orphans(void) {
#ifdef __linux__
    (void)prctl(PR_SET_CHILD_SUBREAPER, 1);
#endif
}

/* The last resort, for when both the command and its copy are killed. */
static void die_with(pid_t parent) {
#ifdef __linux__
    (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
    if (getppid() != parent) {
        _exit(EXIT_FAILED);
    }
}

/* Returns whether it found any. */
static bool kill_children(pid_t spared_session) {
    bool found = false;
    DIR *all = opendir("/proc");
    for (const struct dirent *entry = NULL; all != NULL && (entry = readdir(all)) != NULL;) {
        pid_t process = (pid_t)strtol(entry->d_name, NULL, 10);
        siginfo_t unused;
        if (process > 0 &&
            waitid(P_PID, (id_t)process, &unused, WEXITED | WNOHANG | WNOWAIT) == 0 &&
            getsid(process) != spared_session) {
            found = true;
            kill(process, SIGKILL);
            (void)waitpid(process, NULL, WNOHANG);
        }
    }
    if (all != NULL) {
        closedir(all);
    }
    return found;
}

/* Each generation is adopted as the one before it dies. */
static void kill_descendants(pid_t spared_session) {
    guard_signal_all(SIGKILL);
    for (int i = 0; i < leader_count; i++) {
        atomic_store(&leaders[i], 0);
    }
    for (int round = 0; round < SWEEP_ROUNDS && kill_children(spared_session); round++) {
        nanosleep(&(struct timespec){.tv_nsec = SWEEP_PAUSE_NS}, NULL);
    }
}

void guard_sweep(void) {
    pthread_mutex_lock(&lock);
    kill_descendants(0);
    pthread_mutex_unlock(&lock);
}

static void replace_leader(pid_t old, pid_t with) {
    for (int i = 0; i < leader_count; i++) {
        if (atomic_load(&leaders[i]) == old) {
            atomic_store(&leaders[i], with);
            if (old != 0) {
                kill(-old, SIGKILL);
            }
            return;
        }
    }
}

pid_t guard_reap(int *status) {
    pthread_mutex_lock(&lock);
    pid_t process = waitpid(-1, status, WNOHANG | WUNTRACED | WCONTINUED);
    if (process > 0 && (WIFEXITED(*status) || WIFSIGNALED(*status))) {
        replace_leader(process, 0);
    }
    pthread_mutex_unlock(&lock);
    return process > 0 ? process : 0;
}

/* ---- Signals -------------------------------------------------------------------------------- */

void guard_signal_all(int number) {
    for (int i = 0; i < leader_count; i++) {
        pid_t leader = atomic_load(&leaders[i]);
        if (leader > 0) {
            kill(-leader, number);
        }
    }
}

static void pass_on(int number) {
    int saved = errno;
    if (number == SIGTSTP || number == SIGCONT) {
        atomic_store(&paused, number == SIGTSTP);
        guard_signal_all(number == SIGTSTP ? SIGSTOP : SIGCONT);
    } else if (number != SIGCHLD) { /* which only has to end a wait */
        atomic_store(&latest, number);
        atomic_fetch_add(&to_end, number != SIGUSR1 && number != SIGUSR2);
        guard_signal_all(number);
    }
    errno = saved;
}

/* Returns the signals that it has given the handler. SIGHUP stays ignored under nohup. */
static sigset_t handle_signals(void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    sigset_t handled;
    sigemptyset(&handled);
    for (int i = 0; i <= COUNT_OF(passed_on); i++) {
        int number = i < COUNT_OF(passed_on) ? passed_on[i] : SIGCHLD;
        struct sigaction before;
        if (sigaction(number, NULL, &before) == 0 &&
            (number != SIGHUP || before.sa_handler != SIG_IGN)) {
            sigaction(number, &action, NULL);
            sigaddset(&handled, number);
        }
    }
    return handled;
}

static void hold_signals(bool held) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(held ? SIG_BLOCK : SIG_UNBLOCK, &all, NULL);
}

requests guard_requests(void) {
    return (requests){atomic_load(&latest), atomic_load(&to_end), atomic_load(&paused)};
}

pid_t guard_fork(void) {
    pid_t parent = getpid();
    hold_signals(true);
    pthread_mutex_lock(&lock);
    pid_t process = fork();
    int saved = errno;
    if (process >= 0) {
        (void)setpgid(process, process); /* in both, since either may run first */
    }
    if (process == 0) {
        die_with(parent);
        (void)handle_signals(SIG_DFL);
        (void)signal(SIGPIPE, SIG_DFL);
        (void)signal(SIGXFSZ, SIG_DFL);
    } else if (process > 0) {
        replace_leader(0, process);
        if (atomic_load(&to_end) > 0) {
            kill(process, atomic_load(&latest));
        }
    }
    pthread_mutex_unlock(&lock);
    hold_signals(false);
    errno = saved;
    return process;
}

/* ---- The two processes ---------------------------------------------------------------------- */

/* On a thread of its own, because the work may be stuck in a write that nobody reads. */
static void *outlive_command(void *unused) {
    (void)unused;
    char byte = 0;
    while (read(lifeline[0], &byte, 1) < 0 && errno == EINTR) {
    }
    pthread_mutex_lock(&lock);
    kill_descendants(0);
    _exit(EXIT_FAILED);
}

static int run_copy(int (*work)(void *user), void *user) {
    close(lifeline[1]);
    (void)fcntl(lifeline[0], F_SETFD, FD_CLOEXEC);
    (void)setsid();
    adopt_orphans();
    pthread_t watcher;
    int error = pthread_create(&watcher, NULL, outlive_command, NULL);
    if (error != 0) {
        print_error("cannot start a thread: %s", strerror(error));
        return EXIT_FAILED;
    }
    hold_signals(false);
    return work(user);
}

static int await_copy(pid_t copy, const sigset_t *handled) {
    int status = 0;
    int previous = 0;
    double previous_at = 0;
    while (waitpid(copy, &status, WNOHANG) == 0) {
        int number = 0;
        if (sigwait(handled, &number) != 0 || number == SIGCHLD ||
            (number == previous && seconds_now() - previous_at < SIGNAL_ECHO_MS / 1000.0)) {
            continue;
        }
        previous = number;
        previous_at = seconds_now();
        kill(copy, number);
        if (number == SIGTSTP) {
            (void)raise(SIGSTOP);
        }
    }
    if (WIFEXITED(status)) {
        return WEXITSTATUS(status);
    }
    kill_descendants(getsid(0)); /* a shell may have left children here, as it does for >(tee) */
    print_error("the ranks were killed, because the process that watched them ended with signal %d",
                WTERMSIG(status));
    return EXIT_FAILED;
}

int guard_run(int (*work)(void *user), void *user, int most_children) {
    leaders = allocate_lasting((size_t)most_children, sizeof *leaders);
    leader_count = most_children;
    hold_signals(true);
    sigset_t handled = handle_signals(pass_on);
    adopt_orphans();
    output_release();
    pid_t copy = pipe(lifeline) == 0 ? fork() : -1;
    if (copy == 0) {
        _exit(run_copy(work, user));
    }
    if (copy < 0) {
        print_error("cannot start a process: %s", strerror(errno));
        return EXIT_FAILED;
    }
    return await_copy(copy, &handled);
}
