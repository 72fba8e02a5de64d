#include "comm/world/launchers.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/versioned.h"
#include "comm/world/sockets.h"

enum { DEFAULT_TIMEOUT = 600, DEFAULT_PATIENCE = 1800, LAST_PORT = 65535 };

/* Below the ports that Linux hands out by itself. */
enum { FIRST_SLURM_PORT = 20000, SLURM_PORTS = 12000 };

typedef struct launcher {
    const char *name;
    const char *sign; /* a variable that it sets, besides the next two */
    const char *rank, *size, *local_rank, *local_size;
    const char *job, *step;
} launcher;

/* One launcher often starts another, whose variables then count, so the innermost come first. A
 * Slurm batch script has a SLURM_PROCID too, but no step. */
static const launcher launchers[] = {
    {"torchrun", "TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE",
     "TORCHELASTIC_RUN_ID", NULL},
    {"env", "RANK", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", NULL, NULL},
    {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE", "PMIX_NAMESPACE", NULL},
    {"mpirun", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS",
     NULL, NULL},
    {"srun", "SLURM_PROCID", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", NULL,
     "SLURM_JOB_ID", "SLURM_STEP_ID"},
    {"mpirun", "PMI_RANK", "PMI_RANK", "PMI_SIZE", NULL, NULL, NULL, NULL}};

static const char *variable(const char *name) {
    const char *text = name != NULL ? getenv(name) : NULL;
    return text != NULL ? text : "";
}

static bool is_set(const char *name) {
    return *variable(name) != '\0';
}

/* Leaves `number` alone if the variable is not set. */
static trga_status read_number(int *number, const char *name, int least, int most) {
    if (!is_set(name)) {
        return TRGA_OK;
    }
    char *end = NULL;
    long read = strtol(variable(name), &end, 10);
    if (*end != '\0' || read < least || read > most) {
        return FAIL(TRGA_ERROR_INVALID, "%s is \"%.40s\"; set it to a number from %d to %d", name,
                    variable(name), least, most);
    }
    *number = (int)read;
    return TRGA_OK;
}

static const launcher *detect(void) {
    for (const launcher *l = launchers; l < launchers + COUNT_OF(launchers); l++) {
        if (is_set(l->sign) && is_set(l->rank) && is_set(l->size)) {
            return l;
        }
    }
    return NULL;
}

static trga_status read_ranks(invitation *i, const launcher *l) {
    if (l == NULL) {
        bool has_rank = is_set("RANK") && strcmp(variable("RANK"), "0") != 0;
        if (has_rank || (is_set("WORLD_SIZE") && strcmp(variable("WORLD_SIZE"), "1") != 0)) {
            return FAIL(TRGA_ERROR_INVALID, "%s is set but %s is not; set both, or neither",
                        has_rank ? "RANK" : "WORLD_SIZE", has_rank ? "WORLD_SIZE" : "RANK");
        }
        return TRGA_OK;
    }
    i->launcher = l->name;
    TRY(read_number(&i->size, l->size, 1, MOST_RANKS_IN_WORLD));
    TRY(read_number(&i->rank, l->rank, 0, i->size - 1));
    TRY(read_number(&i->local_size, l->local_size, 1, i->size));
    return read_number(&i->local_rank, l->local_rank, 0,
                       (i->local_size > 0 ? i->local_size : i->size) - 1);
}

static trga_status take_ranks(invitation *i, const trga_world_options *o) {
    if (o->ranks != 0 || o->rank != 0) {
        if (o->ranks > MOST_RANKS_IN_WORLD || o->rank < 0 || o->rank >= o->ranks) {
            return FAIL(TRGA_ERROR_INVALID,
                        "there is no rank %d of %d; give up to %d `ranks`, numbered from 0",
                        o->rank, o->ranks, MOST_RANKS_IN_WORLD);
        }
        i->launcher = "options";
        i->rank = o->rank;
        i->size = o->ranks;
    }
    if (o->local_ranks != 0 || o->local_rank != 0) {
        i->local_rank = o->local_rank;
        i->local_size = o->local_ranks != 0 ? o->local_ranks : i->local_size;
        int count = i->local_size != 0 ? i->local_size : i->size;
        if (count > i->size || i->local_rank < 0 || i->local_rank >= count) {
            return FAIL(TRGA_ERROR_INVALID, "there is no local rank %d of %d in a world of %d",
                        i->local_rank, count, i->size);
        }
    }
    return TRGA_OK;
}

/* A list is such as "a[03-05,9]x,b7", whose first host is a03x. */
static void first_slurm_host(char *host, size_t size, const char *list) {
    while (*list != '\0' && *list != ',') {
        bool ranges = *list == '[';
        int length = (int)strcspn(list + ranges, ranges ? ",-]" : "[,");
        text_append(host, size, "%.*s", length, list + ranges);
        list += ranges ? strcspn(list, "]") : (size_t)length;
        list += ranges && *list == ']';
    }
}

static void find_slurm_master(invitation *i) {
    if (i->host[0] == '\0') {
        first_slurm_host(i->host, sizeof i->host, variable("SLURM_STEP_NODELIST"));
    }
    unsigned long job = strtoul(variable("SLURM_JOB_ID"), NULL, 10);
    unsigned long step = strtoul(variable("SLURM_STEP_ID"), NULL, 10);
    i->port = i->port > 0 ? i->port : FIRST_SLURM_PORT + (int)((job * 61 + step) % SLURM_PORTS);
}

static trga_status find_master(invitation *i, const trga_world_options *o, const launcher *l) {
    const char *host = o->address != NULL ? o->address : l != NULL ? variable("MASTER_ADDR") : "";
    bool bracketed = *host == '[';
    text_append(i->host, sizeof i->host, "%.*s", (int)strcspn(host + bracketed, "]"),
                host + bracketed);
    i->port = o->port;
    TRY(o->port == 0 && l != NULL ? read_number(&i->port, "MASTER_PORT", 1, LAST_PORT) : TRGA_OK);
    i->one_host = i->local_size == i->size;
    if (strcmp(i->launcher, "srun") == 0) {
        i->one_host = i->one_host || strcmp(variable("SLURM_STEP_NUM_NODES"), "1") == 0;
        find_slurm_master(i);
    }
    i->one_host = i->one_host || address_is_loopback(i->host);
    if (strcmp(i->launcher, "mpirun") == 0 && (i->host[0] == '\0' || i->port == 0)) {
        i->master = FOUND_BY_MPI;
    } else if (i->host[0] == '\0' || i->port == 0) {
        return FAIL(TRGA_ERROR_INVALID, "rank %d of %d does not know where rank 0 is; set %s",
                    i->rank, i->size,
                    l == NULL ? "`address` and `port`" : "MASTER_ADDR and MASTER_PORT");
    } else if (l != NULL && o->port == 0 &&
               strcmp(variable("TORCHELASTIC_USE_AGENT_STORE"), "True") == 0) {
        i->master = FOUND_IN_STORE;
    }
    return TRGA_OK;
}

static trga_status take_settings(invitation *i, const trga_world_options *o) {
    static const char *const transports[] = {"mpi", "gloo", "nccl"};
    for (int t = 0; o->transport != NULL && t < COUNT_OF(transports); t++) {
        i->transport = strcmp(o->transport, transports[t]) == 0 ? transports[t] : i->transport;
    }
    if (o->transport != NULL && i->transport == NULL) {
        return FAIL(TRGA_ERROR_INVALID,
                    "\"%.40s\" is no transport between processes; use mpi, gloo or nccl",
                    o->transport);
    }
    if (!(o->timeout >= 0 && o->patience >= 0)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the timeout is %g and the patience %g; give positive numbers of seconds",
                    o->timeout, o->patience);
    }
    if (o->port < 0 || o->port > LAST_PORT) {
        return FAIL(TRGA_ERROR_INVALID, "there is no port %d; give 1 to %d", o->port, LAST_PORT);
    }
    i->timeout = o->timeout > 0 ? o->timeout : DEFAULT_TIMEOUT;
    i->patience = o->patience > 0 ? o->patience : fmax(DEFAULT_PATIENCE, i->timeout);
    i->token = o->token != NULL ? o->token : variable("TRIGA_JOB_TOKEN");
    return TRGA_OK;
}

trga_status invitation_read(invitation *read, const trga_world_options *options) {
    trga_world_options o;
    TRY(OPTIONS_READ(&o, options));
    *read = (invitation){.launcher = "none", .size = 1, .local_rank = -1};
    TRY(take_settings(read, &o));
    const launcher *l = o.ranks == 0 ? detect() : NULL;
    TRY(o.ranks == 0 ? read_ranks(read, l) : TRGA_OK);
    TRY(take_ranks(read, &o));
    text_append(read->job.chars, sizeof read->job.chars, "%d ranks of triga " TRGA_VERSION,
                read->size);
    const char *names[] = {"TRIGA_JOB_ID", l != NULL ? l->job : NULL, l != NULL ? l->step : NULL};
    for (int n = 0; n < COUNT_OF(names); n++) {
        if (is_set(names[n])) {
            text_append(read->job.chars, sizeof read->job.chars, ", %s=%s", names[n],
                        variable(names[n]));
        }
    }
    return read->size > 1 ? find_master(read, &o, l) : TRGA_OK;
}
