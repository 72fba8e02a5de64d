/* What a core-only build answers in place of the folder `checkpoint`. Nothing can be created, so
 * the rest is only there to link. */
#include "train/checkpoints.h"

#if TRIGA_CORE_ONLY

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

trga_status run_settings_agree(const fit *f) {
    return FAIL(TRGA_ERROR_UNSUPPORTED, "this build of triga cannot compare the runs of several "
                                        "processes; build it without TRIGA_CORE_ONLY");
}

trga_status checkpoints_create(checkpoints **created, fit *f) {
    return FAIL(TRGA_ERROR_UNSUPPORTED,
                "this build of triga cannot write a run folder; build it without TRIGA_CORE_ONLY");
}

void checkpoints_free(checkpoints *c) {
}

trga_status checkpoints_resume(checkpoints *c) {
    return TRGA_ERROR_INTERNAL;
}

bool checkpoints_wanted(const checkpoints *c) {
    return false;
}

trga_status checkpoints_save(checkpoints *c) {
    return TRGA_ERROR_INTERNAL;
}

trga_status checkpoints_wait(checkpoints *c) {
    return TRGA_ERROR_INTERNAL;
}

/* NOLINTEND(misc-unused-parameters) */
#endif
