/* Which instruction sets this processor runs, and which one to use. */
#include "backends/cpu/isa.h"

#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

/* A processor that runs one of these runs all that follow it. */
static const isa_choice choices[] = {
#if defined(__x86_64__)
    {&isa_avx512, "avx512", "avx512 avx2 portable"},
    {&isa_avx2, "avx2", "avx2 portable"},
#elif defined(__aarch64__)
    {&isa_neon, "neon", "neon portable"},
#endif
    {&isa_portable, "portable", "portable"},
};

#if defined(__x86_64__)
/* Older versions of Clang cannot ask __builtin_cpu_supports for it. */
static bool has_f16c(void) {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C) != 0;
}
#endif

static int best_choice(void) {
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !has_f16c()) {
        return 2;
    }
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512dq") ||
        !__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512vl")) {
        return 1;
    }
#endif
    return 0;
}

trga_status isa_choose(isa_choice *choice) {
    const char *asked = getenv("TRIGA_ISA");
    int best = best_choice();
    for (int i = best; i < COUNT_OF(choices); i++) {
        if (asked == NULL || asked[0] == '\0' || strcmp(asked, choices[i].name) == 0) {
            *choice = (isa_choice){choices[i].routines, choices[i].name, choices[best].usable};
            return TRGA_OK;
        }
    }
    return FAIL(TRGA_ERROR_INVALID,
                "TRIGA_ISA: this processor has no `%.40s` kernels; unset it, or use one of: %s",
                asked, choices[best].usable);
}

map_fn isa_map(const isa *routines, const op *operation) {
    const map_routine *routine = routines->maps;
    while (routine->op != NULL && routine->op != operation) {
        routine++;
    }
    return routine->run;
}
