#include "runtime/networks.h"

trga_status network_find(const network **found, const char *name) {
    *found = NULL;
    return FAIL(TRGA_ERROR_UNSUPPORTED, "this build has no %s transport", name);
}

void networks_leave(bool orderly) {
    (void)orderly;
}
