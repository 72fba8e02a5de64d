/* The public API of the world. */
#include "comm/world/world.h"

#include "base/versioned.h"
#include "runtime/networks.h"

trga_status trga_world_join(const trga_world_options *options) {
    return world_join(options, network_find);
}

trga_status trga_world_leave(trga_status status) {
    saved_error outcome = {0};
    error_save(&outcome, world_leave(status));
    networks_leave(outcome.status == TRGA_OK);
    return error_restore(&outcome);
}

trga_status trga_world_describe(trga_world_info *info) {
    REQUIRE(info);
    const world_facts *w = world();
    trga_world_info own = {sizeof own,    w->rank,  w->size,     w->local_rank,
                           w->local_size, w->hosts, w->launcher, w->transport};
    return RESULT_WRITE(info, &own);
}
