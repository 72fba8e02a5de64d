# Modules that wrap one optional library each. `triga_modules` builds all that can be.

add_custom_target(triga_modules)

function(triga_add_module name source includes libraries)
  add_library(triga_${name} MODULE ${source})
  target_include_directories(triga_${name} PRIVATE include src)
  target_include_directories(triga_${name} SYSTEM PRIVATE ${includes})
  target_link_libraries(triga_${name} PRIVATE -Wl,--as-needed ${libraries} Threads::Threads)
  target_link_options(triga_${name} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/module.map)
  set_target_properties(triga_${name} PROPERTIES OUTPUT_NAME triga-${name} PREFIX "" CXX_STANDARD 17
                                                 INSTALL_RPATH_USE_LINK_PATH ON)
  add_dependencies(triga_modules triga_${name})
  set_property(GLOBAL APPEND PROPERTY TRIGA_MODULES triga_${name})
endfunction()

# Sets `has_cxx`. A compiler that is missing is looked for again at the next configuration.
macro(triga_look_for_cxx)
  include(CheckLanguage)
  check_language(CXX)
  set(has_cxx ${CMAKE_CXX_COMPILER})
  if(NOT has_cxx)
    unset(CMAKE_CXX_COMPILER CACHE)
  endif()
endmacro()
