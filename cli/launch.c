/* `triga launch`: starts a program once for each of this host's ranks, and again if it fails. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "crew.h"
#include "flags.h"
#include "guard.h"

enum { MOST_PER_NODE = 1024, MOST_NODES = 16384, LAST_PORT = 65535, TOKEN_BYTES = 16 };

static bool check_most(const setting *value, int most) {
    return value->integer <= most ||
           REFUSE("--%s must be at most %d, not %s", value->flag->name, most, value->text);
}

static bool resolve_flags(settings *flags) {
    setting_default(&flags->nproc_per_node, "1");
    setting_default(&flags->nnodes, "1");
    setting_default(&flags->timeout, "600");
    if (flags->nnodes.integer > 1) {
        if (!given(&flags->master_addr)) {
            return REFUSE("--nnodes %s needs --master-addr; give the address of node 0",
                          flags->nnodes.text);
        }
        setting_default(&flags->master_port, "29500");
    }
    setting_default(&flags->master_addr, "127.0.0.1");
    if (flags->node_rank.integer >= flags->nnodes.integer) {
        return REFUSE("there is no --node-rank %s with --nnodes %s; nodes are numbered from 0",
                      flags->node_rank.text, flags->nnodes.text);
    }
    return check_most(&flags->nproc_per_node, MOST_PER_NODE) &&
           check_most(&flags->nnodes, MOST_NODES) && check_most(&flags->master_port, LAST_PORT);
}

/* The launchers of several nodes have no safe way to agree on one, so there it is the user's. */
static bool make_token(void) {
    const char *own = getenv("TRIGA_JOB_TOKEN");
    if (own != NULL && own[0] != '\0') {
        return true;
    }
    unsigned char bytes[TOKEN_BYTES];
    FILE *source = fopen("/dev/urandom", "rb");
    bool drawn = source != NULL && fread(bytes, sizeof bytes, 1, source) == 1;
    if (source != NULL) {
        (void)fclose(source);
    }
    const char *token = "";
    for (int i = 0; drawn && i < TOKEN_BYTES; i++) {
        token = text_of("%s%02x", token, bytes[i]);
    }
    return (drawn && setenv("TRIGA_JOB_TOKEN", token, 1) == 0) ||
           REFUSE("cannot make a token from /dev/urandom; set TRIGA_JOB_TOKEN");
}

static bool choose_port(int64_t *port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int probe = socket(AF_INET, SOCK_STREAM, 0);
    bool found = (probe >= 0 && bind(probe, (struct sockaddr *)&address, size) == 0 &&
                  getsockname(probe, (struct sockaddr *)&address, &size) == 0) ||
                 REFUSE("cannot find a free port: %s; give --master-port", strerror(errno));
    if (probe >= 0) {
        close(probe);
    }
    *port = ntohs(address.sin_port);
    return found;
}

static void describe_job(const settings *flags) {
    set_number_variable("WORLD_SIZE", flags->nnodes.integer * flags->nproc_per_node.integer);
    set_number_variable("LOCAL_WORLD_SIZE", flags->nproc_per_node.integer);
    set_number_variable("GROUP_RANK", flags->node_rank.integer);
    (void)setenv("MASTER_ADDR", flags->master_addr.text, 1);
    (void)unsetenv("TORCHELASTIC_USE_AGENT_STORE"); /* of a torchrun further out */
}

/* The launchers of a job do not talk to each other. A failure reaches every node through its ranks,
 * and the new ranks wait for each other as the first did. */
static int supervise(void *user) {
    const settings *flags = user;
    char **arguments = allocate_lasting((size_t)flags->input_count + 2, sizeof *arguments);
    arguments[0] = (char *)flags->operand;
    memcpy(arguments + 1, flags->inputs, (size_t)flags->input_count * sizeof *arguments);
    int size = (int)flags->nproc_per_node.integer;
    crew_plan plan = {arguments, (int)flags->node_rank.integer * size, size, flags->timeout.number};

    for (int64_t restarts = 0;; restarts++) {
        int64_t port = flags->master_port.integer;
        if (port == 0 && !choose_port(&port)) {
            return EXIT_FAILED;
        }
        set_number_variable("MASTER_PORT", port);
        set_number_variable(RESTART_COUNT_VARIABLE, restarts);
        verdict end = crew_run(&plan);
        if (end.final || restarts == flags->max_restarts.integer) {
            if (end.failure != NULL) {
                print_error("%s", end.failure);
            }
            return end.exit_status;
        }
        print_warning("%s; restart %s of %s", end.failure, text_count(restarts + 1),
                      flags->max_restarts.text);
    }
}

static int launch(settings *flags) {
    if (!resolve_flags(flags)) {
        return EXIT_USAGE;
    }
    if (flags->nnodes.integer == 1 && !make_token()) {
        return EXIT_FAILED;
    }
    describe_job(flags);
    return guard_run(supervise, flags, (int)flags->nproc_per_node.integer);
}

static const flag job_table[] = {
    FLAG("nproc-per-node", nproc_per_node, COUNT, "N", "processes on each host; default 1"),
    FLAG("nnodes", nnodes, COUNT, "N", "hosts, each of which runs this command; default 1"),
    FLAG("node-rank", node_rank, WHOLE, "N", "this host's number; default 0"),
    FLAG("master-addr", master_addr, TEXT, "HOST", "of node 0; needed for several hosts"),
    FLAG("master-port", master_port, COUNT, "PORT",
         "by default a free one on one host, and 29500 on several"),
    FLAG("max-restarts", max_restarts, WHOLE, "N",
         "start all the ranks again after a failure, up to N times; default 0"),
    FLAG("timeout", timeout, POSITIVE, "SECONDS",
         "kill a rank that stays stopped for this long; default 600"),
};

static const flag_group job_flags = FLAG_GROUP("Job", job_table);

const command launch_command = {
    .name = "launch",
    .operand = "PROGRAM",
    .runs_operand = true,
    .usage = "[FLAGS] -- PROGRAM [ARGUMENT...]",
    .summary = "Start a program as several processes, on one host or many",
    .details = "Each gets the variables that torchrun would give it. Rank 0 has the standard input "
               "and output; all else that is printed goes to standard error, after its rank.",
    .example = "triga launch --nproc-per-node 2 -- triga bench lenet",
    .groups = (const flag_group *const[]){&job_flags, NULL},
    .run = launch,
};
