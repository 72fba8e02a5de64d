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

trga_status trga_world_broadcast(void *bytes, size_t size, int root) {
    REQUIRE(bytes);
    if (root < 0 || root >= world()->size) {
        return FAIL(TRGA_ERROR_INVALID, "the root is %d, but the ranks run from 0 to %d", root,
                    world()->size - 1);
    }
    return world_broadcast(bytes, size, root, "a broadcast");
}

trga_status trga_world_all_gather(void *all, const void *own, size_t size) {
    REQUIRE(all);
    REQUIRE(own);
    return world_all_gather(all, own, size, "an all-gather");
}

void trga_world_abort(const char *reason) {
    (void)world_confer(FAIL(TRGA_ERROR_INVALID, "%s", reason != NULL ? reason : "it gave up"));
}
