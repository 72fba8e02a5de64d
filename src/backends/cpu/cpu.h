/* The `cpu` back end: threaded kernels for the host's vector units. See docs/cpu.md. */
#ifndef TRIGA_BACKENDS_CPU_CPU_H
#define TRIGA_BACKENDS_CPU_CPU_H

#include "device/backend.h"

extern const backend backend_cpu;

#endif
