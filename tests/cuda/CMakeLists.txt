# The tests of the cuda back end.
#
# sim/triga-cuda.so is the back end's own sources on simulated GPUs: its kernels built by the host's
# compiler, and doubles of NVIDIA's libraries. test_*.c load it as a user's program would the real
# module, and with TRIGA_TEST_GPUS=real load that instead. doubles/test_*.c are linked with it.

set(simulation ${CMAKE_CURRENT_BINARY_DIR}/sim)

if(TARGET triga_cuda_headers AND NOT TRIGA_SANITIZE MATCHES thread) # which takes trace.c's hooks
  set(cuda_test_targets triga_cuda_sim)
  set(cuda_test_environment TRIGA_MODULE_PATH=${simulation} LD_LIBRARY_PATH=${simulation})

  # Kernels report their loads and stores to sim/trace.c, unless ASan is watching them.
  add_library(simt INTERFACE)
  target_include_directories(simt INTERFACE $<$<COMPILE_LANGUAGE:CXX>:${CMAKE_CURRENT_SOURCE_DIR}/sim/include> ..)
  target_link_libraries(simt INTERFACE triga_cuda_headers)
  set(options -std=c++17 -O2 -fno-strict-aliasing -fno-exceptions -fno-threadsafe-statics)
  if(NOT TRIGA_SANITIZE MATCHES address)
    list(APPEND options -fsanitize=thread,alignment,bounds -fno-sanitize-recover=alignment,bounds)
    if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
      list(APPEND options --param=tsan-instrument-func-entry-exit=0)
    else()
      list(APPEND options -fno-sanitize-thread-func-entry-exit)
    endif()
  endif()
  target_compile_options(simt INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${options}>")

  file(GLOB doubles CONFIGURE_DEPENDS sim/*.c)
  file(GLOB planted_kernels CONFIGURE_DEPENDS doubles/*.cu)
  set_source_files_properties(${cuda_kernels} ${planted_kernels} PROPERTIES LANGUAGE CXX)
  add_library(triga_cuda_sim SHARED ${cuda_sources} ${cuda_kernels} ${cuda_support} ${doubles}
                                    ${planted_kernels})
  set_source_files_properties(${doubles} PROPERTIES COMPILE_OPTIONS -fvisibility=default)
  target_link_libraries(triga_cuda_sim PRIVATE simt Threads::Threads m)
  target_link_options(triga_cuda_sim PRIVATE LINKER:-Bsymbolic
                      LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/sim/exports.map)
  if(NOT TRIGA_SANITIZE)
    target_link_options(triga_cuda_sim PRIVATE LINKER:--no-undefined)
  endif()
  set_target_properties(triga_cuda_sim PROPERTIES OUTPUT_NAME triga-cuda PREFIX "")

  # Of the driver, the library asks only that it be there.
  file(CONFIGURE OUTPUT driver.c CONTENT "typedef int nothing;\n")
  add_library(sim_driver SHARED ${CMAKE_CURRENT_BINARY_DIR}/driver.c)
  set_target_properties(sim_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
  set_target_properties(triga_cuda_sim sim_driver PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${simulation})
  add_dependencies(triga_cuda_sim sim_driver)
endif()
set(cuda_test_targets ${cuda_test_targets} PARENT_SCOPE)
set(cuda_test_environment ${cuda_test_environment} PARENT_SCOPE)

option(TRIGA_REAL_GPUS "Build the tests that real GPUs can run without the simulation" OFF)
add_custom_target(cuda_tests)
add_custom_target(gpu_tests) # those
file(GLOB tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/.. test_*.c doubles/test_*.c)
foreach(source ${tests})
  string(REGEX REPLACE "/test_(.*)\\.c$" "/\\1" name ${source})
  string(REPLACE "/" "_" target test_${name})
  if(NOT cuda_test_targets OR TRIGA_CORE_ONLY)
    add_test(NAME ${name} COMMAND sh -c "exit 77")
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
    continue()
  endif()
  add_executable(${target} ../${source})
  target_link_libraries(${target} PRIVATE test_support)
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  if(NOT TRIGA_REAL_GPUS)
    add_dependencies(${target} ${cuda_test_targets})
  endif()
  add_dependencies(cuda_tests ${target})
  add_test(NAME ${name} COMMAND ${target})
  set_tests_properties(${name} PROPERTIES TIMEOUT 1200)
  if(name MATCHES /doubles/)
    target_link_libraries(${target} PRIVATE triga_cuda_sim triga_cuda_headers)
  else()
    add_dependencies(gpu_tests ${target})
  endif()
endforeach()

add_subdirectory(planner)
