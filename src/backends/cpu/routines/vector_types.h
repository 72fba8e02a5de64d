/* Vectors of LANES floats or integers, for the file that has defined that. */
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

/* Before a short loop over an array that must stay in registers. With a check on each access,
 * unrolled loops take minutes to compile. */
#ifdef TRIGA_SANITIZED
#define UNROLL
#elif defined(__clang__)
/* Given a count, Clang unrolls before it inlines, when it does not yet know the loop's length, and
 * the array then stays in memory. A loop whose length is never known is left as it is. */
#pragma clang diagnostic ignored "-Wpass-failed"
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif

typedef float vec __attribute__((vector_size(LANES * sizeof(float))));

/* A comparison gives -1 in the lanes where it holds, and 0 in the others. */
typedef int32_t ivec __attribute__((vector_size(LANES * sizeof(float))));
