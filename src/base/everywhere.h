/* Marks an inline function that GPU kernels share with the host, so that both have one definition
 * of it. Its header is then valid C++ too, and includes no header that is not. */
#ifndef TRIGA_BASE_EVERYWHERE_H
#define TRIGA_BASE_EVERYWHERE_H

#ifdef __CUDACC__
#define EVERYWHERE __host__ __device__ static inline
#else
#define EVERYWHERE static inline
#endif

#endif
