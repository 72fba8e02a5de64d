# triga-onednn.so, where oneDNN 3 is installed. TRIGA_ONEDNN_ROOT names a prefix to look in first.

option(TRIGA_ONEDNN "Build the module for BF16 products, where oneDNN 3 is installed" ON)

if(NOT TRIGA_ONEDNN OR TRIGA_CORE_ONLY OR TRIGA_SANITIZE)
  return()
endif()

find_path(ONEDNN_INCLUDE oneapi/dnnl/dnnl_version.h HINTS ${TRIGA_ONEDNN_ROOT}/include NO_CACHE)
find_library(ONEDNN_LIBRARY dnnl HINTS ${TRIGA_ONEDNN_ROOT}/lib NO_CACHE)
if(ONEDNN_INCLUDE AND ONEDNN_LIBRARY)
  file(STRINGS ${ONEDNN_INCLUDE}/oneapi/dnnl/dnnl_version.h major REGEX "define DNNL_VERSION_MAJOR 3")
  file(STRINGS ${ONEDNN_INCLUDE}/oneapi/dnnl/dnnl_config.h runtime
       REGEX "define DNNL_CPU_THREADING_RUNTIME DNNL_RUNTIME_(OMP|THREADPOOL)")
endif()
triga_look_for_cxx()
if(NOT major OR NOT runtime OR NOT has_cxx)
  message(STATUS "No oneDNN module: it needs oneDNN 3, for OpenMP or a thread pool, and C++")
  return()
endif()

enable_language(CXX)
set(onednn_libraries ${ONEDNN_LIBRARY})
if(runtime MATCHES OMP)
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  list(APPEND onednn_libraries OpenMP::OpenMP_CXX)
endif()
triga_add_module(onednn src/backends/onednn/onednn.cc ${ONEDNN_INCLUDE} "${onednn_libraries}")
