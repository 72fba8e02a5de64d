/* Whether an optional method is used, as an environment variable says. */
#ifndef TRIGA_BACKENDS_CPU_POLICY_H
#define TRIGA_BACKENDS_CPU_POLICY_H

#include "base/error.h"

typedef enum policy {
    POLICY_AUTO, /* where it is expected to be faster */
    POLICY_OFF,
    POLICY_ALL /* wherever it can run */
} policy;

trga_status policy_read(policy *chosen, const char *variable);

#endif
