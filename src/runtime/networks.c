#include "runtime/networks.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "comm/relay/relay.h"
#include "runtime/modules.h"

typedef struct wire_module {
    const char *network, *name;
    const char *needed;
    const char *signs[3]; /* variables of the launchers that it works with */
} wire_module;

/* Of the MPIs, the first that has one of its signs is taken. */
static const wire_module modules[] = {
    {"gloo", "gloo", "Gloo (libgloo-dev)", {NULL}},
    {"mpi", "openmpi", "Open MPI (libopenmpi-dev)", {"OMPI_COMM_WORLD_SIZE", "PMIX_RANK"}},
    {"mpi", "mpich", "MPICH (libmpich-dev)", {"PMI_RANK", "PMI_PORT"}},
};

static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
static const wire *gloo, *mpi;

static trga_status choose_mpi(const wire_module **chosen) {
    const char *wanted = getenv("TRIGA_MPI");
    wanted = wanted != NULL && *wanted != '\0' ? wanted : NULL;
    for (*chosen = modules + 1; *chosen < modules + COUNT_OF(modules); ++*chosen) {
        for (const char *const *sign = (*chosen)->signs; *sign != NULL; sign++) {
            if (wanted != NULL ? strcmp(wanted, (*chosen)->name) == 0 : getenv(*sign) != NULL) {
                return TRGA_OK;
            }
        }
    }
    return wanted != NULL
               ? FAIL(TRGA_ERROR_INVALID, "TRIGA_MPI is '%s'; set it to openmpi or mpich", wanted)
               : FAIL(TRGA_ERROR_UNSUPPORTED,
                      "MPI works only in processes that mpirun, or srun with --mpi=pmix or pmi2, "
                      "has started; use one of those, or Gloo");
}

static trga_status connect_gloo(communicator **made, stream *s, const network_group *group) {
    return relay_connect(made, "gloo", gloo, s, group);
}

static trga_status connect_mpi(communicator **made, stream *s, const network_group *group) {
    return relay_connect(made, "mpi", mpi, s, group);
}

static trga_status confer_with_nobody(void *user, trga_status own) {
    (void)user;
    return own;
}

static trga_status introduce_by_mpi(void *bytes, size_t size, int rank, int ranks, double timeout) {
    int *members = NULL;
    TRY(ALLOCATE(members, ranks));
    for (int i = 0; i < ranks; i++) {
        members[i] = i;
    }
    communicator *c = NULL;
    trga_status status =
        connect_mpi(&c, NULL,
                    &(network_group){.name = "",
                                     .members = members,
                                     .rank = rank,
                                     .size = ranks,
                                     .world_rank = rank,
                                     .world_size = ranks,
                                     .address = "",
                                     .crowded = true,
                                     .line = {.timeout = timeout, .confer = confer_with_nobody}});
    memory_free(members);
    TRY(status);
    status = communicator_run(c, NULL,
                              &(collective){.kind = COLLECTIVE_BROADCAST,
                                            .from = bytes,
                                            .to = bytes,
                                            .dtype = TRGA_U8,
                                            .rows = (int64_t)size,
                                            .row_elements = 1});
    c->transport->disconnect(c);
    return status;
}

static trga_status load(const wire **loaded, bool is_mpi) {
    const wire_module *chosen = modules;
    if (*loaded != NULL) {
        return TRGA_OK;
    }
    TRY(is_mpi ? choose_mpi(&chosen) : TRGA_OK);
    TRY(module_load_wire(loaded, chosen->name, chosen->needed));
    if ((*loaded)->prepare != NULL) {
        (*loaded)->prepare();
    }
    return TRGA_OK;
}

trga_status network_find(const network **found, const char *name) {
    static const network by_gloo = {.name = "gloo", .connect = connect_gloo};
    static const network by_mpi = {
        .name = "mpi", .introduce = introduce_by_mpi, .connect = connect_mpi};
    bool is_mpi = strcmp(name, "mpi") == 0;
    *found = NULL;
    if (!is_mpi && strcmp(name, "gloo") != 0) {
        return FAIL(TRGA_ERROR_INVALID, "there is no network '%s'; there are mpi and gloo", name);
    }
    pthread_mutex_lock(&loading);
    trga_status status = load(is_mpi ? &mpi : &gloo, is_mpi);
    pthread_mutex_unlock(&loading);
    TRY(status);
    *found = is_mpi ? &by_mpi : &by_gloo;
    return TRGA_OK;
}

bool network_is_built(const char *name) {
    bool found = false;
    for (const wire_module *m = modules; m < modules + COUNT_OF(modules); m++) {
        found = found || (strcmp(m->network, name) == 0 && module_exists(m->name));
    }
    return found;
}

void networks_leave(bool orderly) {
    relays_end(orderly);
    if (orderly && mpi != NULL) {
        relay_end_wire(mpi);
    }
}
