# The modules that carry collectives between processes, for each library that is installed:
# triga-gloo.so, triga-openmpi.so and triga-mpich.so.

option(TRIGA_GLOO "Build the Gloo transport, where Gloo is installed" ON)
option(TRIGA_MPI "Build the MPI transport, for each of Open MPI and MPICH that is installed" ON)

if(TRIGA_CORE_ONLY OR TRIGA_FUZZ)
  return()
endif()

if(TRIGA_GLOO)
  find_path(GLOO_INCLUDE gloo/alltoallv.h)
  find_library(GLOO_LIBRARY gloo)
  triga_look_for_cxx()
  if(GLOO_INCLUDE AND GLOO_LIBRARY AND has_cxx)
    enable_language(CXX)
    triga_add_module(gloo src/comm/gloo/gloo.cc ${GLOO_INCLUDE} ${GLOO_LIBRARY})
  else()
    message(STATUS "No Gloo transport: it needs libgloo-dev and a C++ compiler")
  endif()
endif()

# Neither MPI runs under ThreadSanitizer.
if(TRIGA_MPI AND NOT TRIGA_SANITIZE MATCHES thread)
  set(names openmpi mpich)
  set(packages ompi-c mpich)
  foreach(name package IN ZIP_LISTS names packages)
    pkg_check_modules(${name} QUIET ${package})
    if(${name}_FOUND)
      triga_add_module(${name} src/comm/mpi/mpi.c "${${name}_INCLUDE_DIRS}" "${${name}_LINK_LIBRARIES}")
    else()
      message(STATUS "No MPI transport for ${name}: pkg-config does not know ${package}")
    endif()
  endforeach()
endif()
