/* The most that a stream's threads can compute, and move to and from memory. */
#ifndef TRIGA_BACKENDS_CPU_ROOFLINE_H
#define TRIGA_BACKENDS_CPU_ROOFLINE_H

#include "backends/cpu/kernel.h"
#include "triga/profile.h"

trga_status roofline_measure(trga_roofline *limits, const isa *routines, workers *pool,
                             int threads);

#endif
