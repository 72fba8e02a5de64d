/* The one world that a process may be in. */
#include "comm/world/world.h"

#include <string.h>

#include "base/digest.h"
#include "base/numbers.h"
#include "base/system.h"
#include "comm/world/connect.h"

enum { LONGEST_VALUE = 300, MOST_CHUNK_BYTES = 1 << 20 };

#define SOLITUDE                                                                                   \
    { .size = 1, .local_size = 1, .hosts = 1, .neighbours = 1, .launcher = "none" }

static world_facts facts = SOLITUDE;
static control_plane control;
static bool joined;

const world_facts *world(void) {
    return &facts;
}

/* ---- Messages ---- */

/* `all` gets every rank's `own`, in their order. */
static trga_status pool(void *all, size_t all_size, const void *own, size_t size,
                        const char *subject) {
    return tether_ask(all, &all_size, control.tether,
                      (frame){FRAME_OFFER, .text = subject, .data = own, .size = size},
                      facts.patience);
}

trga_status world_barrier_within(const char *about, double patience) {
    frame offer = {FRAME_OFFER, .text = about};
    return facts.size > 1 ? tether_ask(NULL, &(size_t){0}, control.tether, offer, patience)
                          : TRGA_OK;
}

trga_status world_barrier(const char *about) {
    return world_barrier_within(about, facts.patience);
}

/* The hub holds a copy of each chunk for every rank. */
trga_status world_broadcast(void *bytes, size_t size, int root, const char *about) {
    char subject[ERROR_MESSAGE_SIZE] = "";
    text_append(subject, sizeof subject, "%s (%zu bytes from rank %d)", about, size, root);
    size_t chunk = (size_t)min_i64(MOST_CHUNK_BYTES, FRAME_MOST_DATA / facts.size);
    for (size_t done = 0; facts.size > 1 && (done == 0 || done < size); done += chunk) {
        size_t count = size - done < chunk ? size - done : chunk;
        char *at = count > 0 ? (char *)bytes + done : NULL;
        TRY(pool(at, count, at, facts.rank == root ? count : 0, subject));
    }
    return TRGA_OK;
}

trga_status world_all_gather(void *all, const void *own, size_t size, const char *about) {
    if (facts.size == 1) {
        memmove(all, own, size);
        return TRGA_OK;
    }
    char subject[ERROR_MESSAGE_SIZE] = "";
    text_append(subject, sizeof subject, "%s (%zu bytes)", about, size);
    return pool(all, size * (size_t)facts.size, own, size, subject);
}

trga_status world_mix(uint64_t *digest, const char *about) {
    static uint64_t all[MOST_RANKS_IN_WORLD]; /* so that a step allocates nothing */
    TRY(world_all_gather(all, digest, sizeof *digest, about));
    *digest = 0;
    for (int rank = 0; rank < facts.size; rank++) {
        *digest = *digest * 1000003 + all[rank];
    }
    return TRGA_OK;
}

trga_status world_agree(const char *name, const char *text) {
    char subject[ERROR_MESSAGE_SIZE] = "";
    text_append(subject, sizeof subject, "%.100s %.*s", name, LONGEST_VALUE, text);
    if (facts.size > 1 && strlen(text) > LONGEST_VALUE) {
        text_append(subject, sizeof subject, "... (%.16s)",
                    digest_keyed("", text, strlen(text)).chars);
    }
    return world_barrier(subject);
}

trga_status world_begin_work(void) {
    if (facts.size > 1) {
        tether_count_work(control.tether);
    }
    return world_confer(TRGA_OK);
}

static trga_status require_company(void) {
    return facts.size > 1
               ? TRGA_OK
               : FAIL(TRGA_ERROR_INVALID, "there is no other process to share a value with");
}

trga_status world_put(const char *key, const void *bytes, size_t size) {
    TRY(require_company());
    return tether_tell(control.tether,
                       &(frame){FRAME_PUT, .text = key, .data = bytes, .size = size});
}

trga_status world_get(void *bytes, size_t *size, const char *key) {
    TRY(require_company());
    return tether_ask(bytes, size, control.tether, (frame){FRAME_GET, .text = key}, facts.patience);
}

/* ---- Failure ---- */

trga_status world_confer(trga_status own) {
    if (facts.size == 1) {
        return own;
    }
    if (own == TRGA_OK) {
        return tether_check(control.tether, false);
    }
    if (own == TRGA_ERROR_RANK) {
        return tether_report(control.tether, FRAME_SUSPECT);
    }
    saved_error kept = {0};
    error_save(&kept, own);
    (void)tether_report(control.tether, FRAME_FAILURE);
    return error_restore(&kept);
}

static trga_status confer_for_transport(void *user, trga_status own) {
    (void)user;
    if (facts.size == 1) {
        return own != TRGA_OK ? own : FAIL(TRGA_ERROR_RANK, "this process has left its world");
    }
    return own == TRGA_OK ? tether_check(control.tether, true)
                          : tether_report(control.tether, FRAME_SUSPECT);
}

lifeline world_lifeline(double timeout) {
    return (lifeline){timeout, confer_for_transport, NULL};
}

/* ---- Joining and leaving ---- */

/* A launcher's word counts for devices, but only the system knows who shares memory and cores. */
static void count_neighbours(const system_place *places, const invitation *i) {
    system_place own = places[facts.rank];
    int before = 0;
    int rivals = 0;
    facts.hosts = facts.neighbours = 0;
    for (int rank = 0; rank < facts.size; rank++) {
        int first = rank > 0 && places[rank - 1].host == places[rank].host ? -1 : 0;
        while (first >= 0 && places[first].host != places[rank].host) {
            first++;
        }
        facts.hosts += first == rank;
        facts.neighbours += places[rank].host == own.host;
        before += places[rank].host == own.host && rank < facts.rank;
        rivals += places[rank].cores == own.cores;
    }
    facts.local_rank = i->local_rank >= 0 ? i->local_rank : before;
    facts.local_size =
        i->local_size > 0 ? i->local_size : (int)max_i64(facts.neighbours, facts.local_rank + 1);
    int share = system_core_share(facts.neighbours, rivals);
    facts.cores = (int)max_i64(share, 1);
    facts.crowded = share == 0;
}

static trga_status get_acquainted(const invitation *i) {
    short_text timeout = {""};
    text_append(timeout.chars, sizeof timeout.chars, "%g s", i->timeout);
    TRY(world_agree("a timeout of", timeout.chars));
    TRY(world_agree("the transport", i->transport != NULL ? i->transport : "left to choose"));
    system_place own = system_own_place();
    system_place *places = NULL;
    TRY(ALLOCATE(places, facts.size));
    trga_status status = world_all_gather(places, &own, sizeof own, "its place");
    if (status == TRGA_OK) {
        count_neighbours(places, i);
    }
    memory_free(places);
    return status;
}

static trga_status open_world(const invitation *i,
                              trga_status (*find)(const network **found, const char *name)) {
    const network *mpi = NULL;
    if (i->master == FOUND_BY_MPI && find(&mpi, "mpi") != TRGA_OK) {
        return FAIL(
            TRGA_ERROR_UNSUPPORTED,
            "without MASTER_ADDR and MASTER_PORT, mpirun's ranks need MPI to find each other: %s",
            trga_error_message());
    }
    TRY(control_plane_open(&control, *i, mpi));
    facts.rank = i->rank;
    facts.size = i->size;
    facts.patience = fmax(i->patience, i->timeout); /* until all have joined */
    memcpy(facts.address, control.address.chars, sizeof facts.address);
    return world_confer(get_acquainted(i));
}

static void close_world(void) {
    uint64_t serial = facts.serial;
    control_plane_close(&control);
    facts = (world_facts)SOLITUDE;
    facts.serial = serial + 1;
    joined = false;
}

trga_status world_join(const trga_world_options *options,
                       trga_status (*find)(const network **found, const char *name)) {
    if (joined) {
        return FAIL(TRGA_ERROR_INVALID,
                    "this process has joined a world already; leave that first");
    }
    invitation i;
    TRY(invitation_read(&i, options));
    trga_status status = i.size > 1 ? open_world(&i, find) : TRGA_OK;
    if (status != TRGA_OK) {
        close_world();
        return status;
    }
    joined = true;
    facts.launcher = i.launcher;
    facts.transport = i.transport;
    facts.timeout = i.timeout;
    facts.patience = i.patience;
    facts.serial++;
    return TRGA_OK;
}

trga_status world_leave(trga_status status) {
    if (status == TRGA_OK && facts.size > 1) {
        status = tether_ask(NULL, &(size_t){0}, control.tether,
                            (frame){FRAME_LEAVE, .text = "the end of its work"}, facts.patience);
    } else {
        status = world_confer(status);
    }
    close_world();
    return status;
}
