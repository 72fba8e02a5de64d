/* Forks, and reads what the copy prints. */
#include "apart.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "files.h"

static const int stop_signals[] = {SIGINT, SIGTERM, SIGUSR1, SIGHUP};

static atomic_int child, received;

static void pass_on(int number) {
    int saved = errno;
    atomic_store(&received, number);
    pid_t process = atomic_load(&child);
    if (process > 0) {
        kill(process, number);
    }
    errno = saved;
}

/* A signal that is ignored, as SIGHUP is under nohup, stays so. */
static void handle_stop_signals(void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    for (int i = 0; i < COUNT_OF(stop_signals); i++) {
        struct sigaction before;
        if (sigaction(stop_signals[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN) {
            sigaction(stop_signals[i], &action, NULL);
        }
    }
}

static const char *after(const char *line, const char *prefix) {
    return strncmp(line, prefix, strlen(prefix)) == 0 ? line + strlen(prefix) : NULL;
}

static void read_lines(outcome *ended, FILE *lines, const char *name) {
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, lines) > 0) {
        line[strcspn(line, "\n")] = '\0';
        const char *rest = NULL;
        if (line[0] == '{') {
            json_decref(ended->result);
            ended->result = parse_json(line);
        } else if ((rest = after(line, WARNING_PREFIX)) != NULL) {
            print_warning("%s: %s", name, rest);
        } else if ((rest = after(line, ERROR_PREFIX)) != NULL) {
            ended->error = text_copy(rest);
        }
    }
    free(line);
}

static void reap(outcome *ended, pid_t process) {
    int status = 0;
    while (waitpid(process, &status, 0) < 0 && errno == EINTR) {
    }
    ended->exit_status = WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILED;
    if (WIFSIGNALED(status)) {
        ended->error = text_of("its process ended with signal %d%s", WTERMSIG(status),
                               WTERMSIG(status) == SIGKILL ? ", perhaps for lack of memory" : "");
    }
    if (ended->exit_status != EXIT_DONE) {
        json_decref(ended->result);
        ended->result = NULL;
    }
    if (ended->result == NULL && ended->error == NULL) {
        ended->error = text_of("it ended with status %d and no result", ended->exit_status);
    }
}

/* Signals wait meanwhile, so that each meets a handler that knows which process it is in. */
static pid_t fork_watched(void) {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    (void)fflush(NULL);
    pid_t process = fork();
    int saved = errno;
    atomic_store(&child, process);
    handle_stop_signals(process == 0 ? SIG_DFL : pass_on);
    if (atomic_load(&received) != 0 && process > 0) {
        pass_on(atomic_load(&received));
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = saved;
    return process;
}

static outcome not_started(void) {
    return (outcome){.exit_status = EXIT_FAILED,
                     .error = text_of("cannot start a process: %s", strerror(errno))};
}

outcome run_apart(const command *chosen, settings *flags, const char *name) {
    int ends[2];
    if (pipe(ends) != 0) {
        return not_started();
    }
    pid_t process = fork_watched();
    if (process == 0) {
        dup2(ends[1], STDOUT_FILENO);
        dup2(ends[1], STDERR_FILENO);
        close(ends[0]);
        close(ends[1]);
        output_open();
        _exit(output_close(chosen->run(flags)));
    }
    if (process < 0) {
        outcome failed = not_started();
        close(ends[0]);
        close(ends[1]);
        return failed;
    }
    close(ends[1]);
    outcome ended = {0};
    FILE *lines = allocated(fdopen(ends[0], "r"));
    read_lines(&ended, lines, name);
    (void)fclose(lines);
    atomic_store(&child, 0); /* before its number is free for another process */
    reap(&ended, process);
    ended.signal = atomic_load(&received);
    return ended;
}
