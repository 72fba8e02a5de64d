/* The back end that others are checked against: every op's own plain C, on one thread, unfused. */
#ifndef TRIGA_BACKENDS_REFERENCE_H
#define TRIGA_BACKENDS_REFERENCE_H

#include "device/backend.h"

extern const backend backend_reference;

#endif
