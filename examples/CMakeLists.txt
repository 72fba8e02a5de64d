# Each example is one file that uses only the public API. The CTest test examples/NAME runs it, and
# compares all that it prints with the pattern in tests/examples/NAME.txt.

set(checks ${PROJECT_SOURCE_DIR}/tests/examples)

function(add_example name)
  add_executable(example_${name} ${name}.c)
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(example_${name} PRIVATE triga::shared m)
  set(command ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:example_${name}> ${ARGN})
  add_test(NAME examples/${name} COMMAND ${CMAKE_COMMAND} "-DCOMMAND=${command}"
                                         -DEXPECTED=${checks}/${name}.txt -P ${checks}/check.cmake)
  set_tests_properties(examples/${name} PROPERTIES TIMEOUT 600 ENVIRONMENT CUDA_VISIBLE_DEVICES=)
endfunction()

add_example(tensors)
add_example(collectives)
add_example(transformer)
add_example(processes)

if(NOT TRIGA_CORE_ONLY)
  add_example(custom_loop)
  add_example(mixed_precision)

  add_executable(example_classify classify.c) # the tutorial's test runs it
  target_link_libraries(example_classify PRIVATE triga::shared)

  # LeNet's test learns from a few drawn images, so that it is quick and downloads nothing.
  set(images ${CMAKE_CURRENT_BINARY_DIR}/images)
  add_executable(draw_images ${checks}/draw_images.c)
  add_custom_command(TARGET draw_images POST_BUILD COMMAND draw_images ${images})
  add_example(lenet ${images})
  add_dependencies(example_lenet draw_images)
endif()
