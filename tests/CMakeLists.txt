# Every tests/FOLDER/test_NAME.c is a cmocka program, and the CTest test FOLDER/NAME. GPUs are
# hidden from all but those of tests/cuda, so that `auto` and `2` are the CPU on any machine.
# Likewise only its own tests use oneDNN, whose choices depend on the processor.

find_package(PkgConfig REQUIRED)
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

string(COMPARE NOTEQUAL "${TRIGA_SANITIZE}" "" sanitized)
file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources} $<TARGET_OBJECTS:triga_objects>)
target_include_directories(test_support PUBLIC .)
target_compile_definitions(test_support PUBLIC TRIGA_TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}"
                                               TRIGA_SANITIZED=${sanitized}
                                               TRIGA_EMULATED=$<BOOL:${CMAKE_CROSSCOMPILING}>)
set_source_files_properties(support/gpus.c support/wires.c
                            PROPERTIES COMPILE_DEFINITIONS TRIGA_BUILD_FOLDER="${PROJECT_BINARY_DIR}")
target_link_libraries(test_support PUBLIC triga_objects PkgConfig::cmocka)
add_dependencies(test_support triga_modules)

file(GLOB tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.c)
list(FILTER tests EXCLUDE REGEX "^cuda/")
if(TRIGA_CORE_ONLY)
  list(FILTER tests EXCLUDE REGEX "^(formats|models|readers)/")
endif()
foreach(source ${tests})
  string(REGEX REPLACE "/test_(.*)\\.c$" "/\\1" name ${source})
  string(REPLACE "/" "_" target test_${name})
  add_executable(${target} ${source})
  target_link_libraries(${target} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${target})
  set_tests_properties(${name} PROPERTIES TIMEOUT 1500
                                          ENVIRONMENT "CUDA_VISIBLE_DEVICES=;TRIGA_ONEDNN=off")
endforeach()

if(TARGET test_formats_allocations)
  target_link_options(test_formats_allocations PRIVATE LINKER:--wrap=calloc,--wrap=posix_memalign,--wrap=free)
endif()

set_tests_properties(ops/ops PROPERTIES COST 2) # the longest go first

# The whole harness again, with every product on oneDNN. A build of that from conda-forge may need
# the C++ library that is beside it.
if(TARGET triga_onednn)
  get_filename_component(folder ${ONEDNN_LIBRARY} DIRECTORY)
  set(with_onednn LD_LIBRARY_PATH=${folder} TRIGA_MODULE_PATH=${PROJECT_BINARY_DIR} TRIGA_ONEDNN=all)
  add_test(NAME ops/onednn COMMAND test_ops_ops)
  set_tests_properties(ops/onednn backends/onednn PROPERTIES TIMEOUT 1500 ENVIRONMENT "${with_onednn}")
else()
  set_tests_properties(backends/onednn PROPERTIES SKIP_REGULAR_EXPRESSION SKIPPED)
endif()

add_subdirectory(api)
add_subdirectory(cuda)

if(NOT TRIGA_CORE_ONLY)
  add_subdirectory(cli)
endif()

# The op harness takes its list of ops from their headers, so that a new one cannot be left out.
file(GLOB op_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/ops/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${op_headers})
foreach(header ${op_headers})
  file(READ ${header} text)
  string(REGEX MATCHALL "extern const op [^;]*" declarations "${text}")
  string(REGEX MATCHALL "op_[a-z0-9_]+" names "${declarations}")
  list(APPEND ops ${names})
endforeach()
list(JOIN ops ") X(" ops)
file(CONFIGURE OUTPUT generated/all_ops.h CONTENT "#define ALL_OPS(X) X(${ops})\n")
set_source_files_properties(support/harness.c PROPERTIES INCLUDE_DIRECTORIES
                                                         ${CMAKE_CURRENT_BINARY_DIR}/generated)
