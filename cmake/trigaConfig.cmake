# find_package(triga) gives triga::shared, which is also triga::triga, and triga::static.

include(CMakeFindDependencyMacro)
find_dependency(Threads)

include(${CMAKE_CURRENT_LIST_DIR}/trigaTargets.cmake)
if(NOT TARGET triga::triga)
  add_library(triga::triga ALIAS triga::shared)
endif()
