#include "backends/cpu/integers/routines.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#if defined(__aarch64__)
static bool has_dot_product(void) {
#if defined(__linux__)
    return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#elif defined(__ARM_FEATURE_DOTPROD)
    return true;
#else
    return false;
#endif
}
#endif

const integer_routines *integer_routines_for(const isa *routines, bool may_use_dot) {
#if defined(__x86_64__)
    if (routines == &isa_avx512) {
        return may_use_dot && __builtin_cpu_supports("avx512vnni") ? &integers_avx512_vnni
                                                                   : &integers_avx512;
    }
    if (routines == &isa_avx2) {
        return &integers_avx2;
    }
#elif defined(__aarch64__)
    if (routines == &isa_neon) {
        return may_use_dot && has_dot_product() ? &integers_neon_dot : &integers_neon;
    }
#else
    (void)routines;
    (void)may_use_dot;
#endif
    return &integers_portable;
}
