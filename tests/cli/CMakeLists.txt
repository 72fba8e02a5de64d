# Every test_NAME.py here runs the built command, and is the CTest test cli/NAME.

find_package(Python3 3.10 COMPONENTS Interpreter)

file(GLOB scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py)
foreach(script ${scripts})
  string(REGEX REPLACE "^test_(.*)\\.py$" "\\1" name ${script})
  add_custom_target(test_cli_${name})
  add_dependencies(test_cli_${name} triga)
  add_test(NAME cli/${name} COMMAND "${Python3_EXECUTABLE}" -B -m unittest ${script}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(cli/${name} PROPERTIES TIMEOUT 1500 ENVIRONMENT
                                              "TRIGA=$<TARGET_FILE:triga>;TRIGA_SANITIZE=${TRIGA_SANITIZE}")
  if(NOT Python3_FOUND)
    set_tests_properties(cli/${name} PROPERTIES DISABLED TRUE)
  endif()
endforeach()

if(cuda_test_targets)
  add_dependencies(test_cli_cuda ${cuda_test_targets})
  set_property(TEST cli/cuda APPEND PROPERTY ENVIRONMENT ${cuda_test_environment})
else()
  set_tests_properties(cli/cuda PROPERTIES SKIP_REGULAR_EXPRESSION skipped=)
endif()

if(Python3_FOUND AND NOT TRIGA_SANITIZE)
  add_test(NAME scripts/docs COMMAND ${Python3_EXECUTABLE} -B -m unittest test_docs.py
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests/scripts)
endif()

if(Python3_FOUND AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  add_test(NAME scripts/gpu_check COMMAND ${Python3_EXECUTABLE} -B -m unittest test_gpu_check.py
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests/scripts)
  set(modules ${PROJECT_SOURCE_DIR}/scripts/gpu:${PROJECT_SOURCE_DIR}/bench)
  set_tests_properties(scripts/gpu_check PROPERTIES TIMEOUT 1500 ENVIRONMENT PYTHONPATH=${modules})
endif()
