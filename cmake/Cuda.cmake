# The module of the cuda back end, triga-cuda.so, where there is a toolkit with cuDNN. Its sources are
# left in `cuda_sources`, `cuda_kernels` and `cuda_support` for the tests' simulation.

set(TRIGA_CUDA AUTO CACHE STRING "Build the cuda back end: ON, OFF, or AUTO for where it can be")

unset(TRIGA_CUDA_ABSENCE CACHE) # the reason, for ./run
macro(triga_without_cuda reason)
  if(TRIGA_CUDA AND NOT TRIGA_CUDA STREQUAL AUTO)
    message(FATAL_ERROR "TRIGA_CUDA is on, but ${reason}")
  endif()
  message(STATUS "No cuda back end: ${reason}")
  set(TRIGA_CUDA_ABSENCE "${reason}" CACHE INTERNAL "")
  return()
endmacro()

if(NOT TRIGA_CUDA)
  triga_without_cuda("TRIGA_CUDA is off")
endif()
find_package(CUDAToolkit 12 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE OR CMAKE_CROSSCOMPILING)
  triga_without_cuda("nvcc 12 or newer was not found")
endif()

if(NOT TRIGA_NVCC_WORKS)
  execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -E -x cu /dev/null RESULT_VARIABLE failed
                  OUTPUT_QUIET ERROR_QUIET)
  if(failed AND NOT CMAKE_CUDA_HOST_COMPILER AND NOT DEFINED ENV{CUDAHOSTCXX})
    triga_without_cuda("nvcc has no C++ compiler that it accepts; set CUDAHOSTCXX to one")
  endif()
  set(TRIGA_NVCC_WORKS ON CACHE INTERNAL "")
endif()

# Many machines have these libraries only in PyTorch's wheels, where they have no unversioned link.
find_package(Python3 QUIET COMPONENTS Interpreter)
if(Python3_FOUND)
  execute_process(
    COMMAND ${Python3_EXECUTABLE} -c
            "import glob, sys; print(';'.join(f for p in sys.path for f in glob.glob(glob.escape(p) + '/nvidia/*/')))"
    OUTPUT_VARIABLE wheels OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
function(triga_find_nvidia name header library version)
  set(places ${CUDAToolkit_LIBRARY_ROOT} ${CUDAToolkit_LIBRARY_DIR} ${CUDAToolkit_INCLUDE_DIRS})
  find_library(${name}_LIBRARY NAMES lib${library}.so.${version} HINTS ${places} PATHS ${wheels}
               PATH_SUFFIXES lib lib64)
  get_filename_component(folder "${${name}_LIBRARY}" DIRECTORY)
  find_path(${name}_INCLUDE ${header} HINTS ${folder}/.. ${places} PATH_SUFFIXES include)
endfunction()
triga_find_nvidia(CUBLASLT cublasLt.h cublasLt ${CUDAToolkit_VERSION_MAJOR})
triga_find_nvidia(CUDNN cudnn.h cudnn 9)
triga_find_nvidia(NCCL nccl.h nccl 2)
foreach(name CUBLASLT CUDNN NCCL)
  if(NOT ${name}_INCLUDE OR NOT ${name}_LIBRARY)
    triga_without_cuda("${name} was not found; install it, or set ${name}_INCLUDE and ${name}_LIBRARY")
  endif()
endforeach()

enable_language(CXX)

file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backends/cuda/*.c)
file(GLOB_RECURSE cuda_kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backends/cuda/*.cu)

# Functions without state, of which the module has its own copy.
set(cuda_support backends/walk.c base/dtype.c base/half.c base/shape.c base/text.c graph/type.c)
list(TRANSFORM cuda_support PREPEND ${PROJECT_SOURCE_DIR}/src/)

add_library(triga_cuda_headers INTERFACE)
target_include_directories(triga_cuda_headers INTERFACE include src)
target_include_directories(triga_cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS}
                           ${CUBLASLT_INCLUDE} ${CUDNN_INCLUDE} ${NCCL_INCLUDE})

# The driver does not run under a sanitizer, so such a build has only the simulation.
if(TRIGA_SANITIZE)
  return()
endif()

# Code for the first GPU of each generation runs on the rest of it, and the newest's PTX on later ones.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --list-gpu-code OUTPUT_VARIABLE known)
  string(REGEX MATCHALL "sm_(75|[89]0|1[0-9]0)" known "${known}")
  list(TRANSFORM known REPLACE "sm_" "")
  list(REMOVE_DUPLICATES known)
  list(SORT known COMPARE NATURAL)
  list(POP_BACK known newest)
  list(TRANSFORM known APPEND -real)
  set(CMAKE_CUDA_ARCHITECTURES ${known} ${newest})
endif()
set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
enable_language(CUDA)

add_library(triga_cuda MODULE ${cuda_sources} ${cuda_kernels} ${cuda_support})
target_link_libraries(triga_cuda PRIVATE triga_cuda_headers ${CUBLASLT_LIBRARY} ${CUDNN_LIBRARY}
                                         ${NCCL_LIBRARY} Threads::Threads m)
target_link_options(triga_cuda PRIVATE LINKER:--no-undefined
                                       LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/module.map)
target_compile_options(
  triga_cuda PRIVATE
  $<$<COMPILE_LANGUAGE:CUDA>:-lineinfo --threads 0 $<$<BOOL:${TRIGA_WERROR}>:-Werror all-warnings>>)
set_target_properties(
  triga_cuda PROPERTIES OUTPUT_NAME triga-cuda PREFIX "" CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden
                        INSTALL_RPATH_USE_LINK_PATH ON)
set_property(GLOBAL APPEND PROPERTY TRIGA_MODULES triga_cuda)
