/* A back end on host memory whose streams put work off for as long as the interface allows, as a
 * GPU's may. Code that forgets an event or a synchronization reads stale data from it.
 *
 * It has memory, events, `copy` and `combine`, but no kernels. */
#ifndef TRIGA_TESTS_LAZY_BACKEND_H
#define TRIGA_TESTS_LAZY_BACKEND_H

#include "device/backend.h"

enum { LAZY_MAX_DEVICES = 8 };

extern const backend backend_lazy;

#endif
