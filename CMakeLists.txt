cmake_minimum_required(VERSION 3.21)

file(STRINGS include/triga/common.h version_line REGEX "define TRGA_VERSION ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(triga VERSION ${version} LANGUAGES C
        DESCRIPTION "Train neural networks on every device you have")

option(TRIGA_CORE_ONLY "Leave out the command, file readers, downloads and their libraries" OFF)
option(TRIGA_TESTS "Build the tests and examples" OFF)
option(TRIGA_INSTALL "Have rules to install and package triga" ${PROJECT_IS_TOP_LEVEL})
option(TRIGA_WERROR "Treat compiler warnings as errors" OFF)
option(TRIGA_FUZZ "Build the fuzz targets, with clang's libFuzzer, ASan and UBSan" OFF)
set(TRIGA_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

if(TRIGA_FUZZ)
  if(NOT CMAKE_C_COMPILER_ID MATCHES "Clang" OR TRIGA_CORE_ONLY OR TRIGA_SANITIZE)
    message(FATAL_ERROR "TRIGA_FUZZ needs -DCMAKE_C_COMPILER=clang, "
                        "and neither TRIGA_CORE_ONLY nor TRIGA_SANITIZE")
  endif()
  set(TRIGA_SANITIZE address,undefined,fuzzer-no-link)
endif()

include(cmake/Compiler.cmake)
include(cmake/Kernels.cmake)
include(cmake/Library.cmake)
include(cmake/Cuda.cmake)
include(cmake/Modules.cmake)
include(cmake/Wires.cmake)
include(cmake/OneDnn.cmake)

if(NOT TRIGA_CORE_ONLY)
  add_subdirectory(cli)
endif()

if(SKBUILD)
  include(cmake/Wheel.cmake)
elseif(TRIGA_INSTALL)
  include(cmake/Install.cmake)
  include(cmake/Package.cmake)
endif()

if(TRIGA_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()

if(TRIGA_FUZZ)
  add_subdirectory(fuzz)
endif()
