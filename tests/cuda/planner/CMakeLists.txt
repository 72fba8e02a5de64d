# The real cuDNN plans the back end's graphs, on a driver that only pretends to load them.

if(NOT TARGET triga_cuda_headers OR TRIGA_CORE_ONLY OR TRIGA_SANITIZE)
  add_test(NAME cuda/planner COMMAND sh -c "exit 77")
  set_tests_properties(cuda/planner PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

add_library(planner_driver SHARED driver.c)
set_target_properties(planner_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

set(graphs attention.c convolution.c graph.c)
list(TRANSFORM graphs PREPEND ${PROJECT_SOURCE_DIR}/src/backends/cuda/cudnn/)
add_executable(test_cuda_planner planner.c ${graphs})
target_link_libraries(test_cuda_planner PRIVATE test_support triga_cuda_headers ${CUDNN_LIBRARY})
add_dependencies(test_cuda_planner planner_driver)
add_dependencies(cuda_tests test_cuda_planner)

# cuDNN opens the driver, NVRTC and its own parts by name.
get_filename_component(cudnn_folder ${CUDNN_LIBRARY} DIRECTORY)
set(folders ${CMAKE_CURRENT_BINARY_DIR}:${cudnn_folder}:${CUDAToolkit_LIBRARY_DIR})
add_test(NAME cuda/planner COMMAND test_cuda_planner)
set_tests_properties(cuda/planner PROPERTIES TIMEOUT 600 ENVIRONMENT LD_LIBRARY_PATH=${folders})
