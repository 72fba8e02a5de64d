# libtriga, shared and static, from one set of objects. Tests link the objects themselves.

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/*.c)

list(FILTER sources EXCLUDE REGEX "/src/(backends/cuda|comm/mpi)/") # modules of their own

include(GNUInstallDirs)
find_package(Threads REQUIRED)
set(libraries Threads::Threads m ${CMAKE_DL_LIBS})

file(STRINGS scripts/build-packages.txt build_packages REGEX "^[a-z]")
function(triga_ask_for_packages lacking)
  list(JOIN build_packages " " names)
  message(FATAL_ERROR "triga lacks ${lacking}. On Debian and Ubuntu, this installs all that it needs:\n"
                      "  sudo apt-get install ${names}\n")
endfunction()

if(TRIGA_CORE_ONLY)
  list(FILTER sources EXCLUDE REGEX
       "/src/(formats|models|report|data/(readers|tokenizers)|train/(checkpoint|defaults|run))/")
else()
  find_package(PkgConfig)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(file_libraries IMPORTED_TARGET jansson zlib libcurl libxxhash libjpeg libpng
                      libarchive libutf8proc libpcre2-8 libprotobuf-c)
  endif()
  if(NOT file_libraries_FOUND)
    triga_ask_for_packages("some libraries, or pkg-config")
  endif()
  include(cmake/OnnxSchema.cmake)
  list(APPEND sources ${onnx_source})
  list(APPEND libraries PkgConfig::file_libraries)
endif()

add_library(triga_objects OBJECT ${sources})
target_include_directories(triga_objects PUBLIC include src)
target_include_directories(triga_objects SYSTEM PUBLIC ${onnx_folder})
target_compile_definitions(triga_objects PUBLIC TRIGA_CORE_ONLY=$<BOOL:${TRIGA_CORE_ONLY}>)
set(module_folder ${CMAKE_INSTALL_FULL_LIBDIR}/triga)
file(RELATIVE_PATH modules_from_command ${CMAKE_INSTALL_FULL_BINDIR} ${module_folder})
set_source_files_properties(
  src/device/loader.c
  PROPERTIES COMPILE_DEFINITIONS
             "TRIGA_MODULE_FOLDER=\"${module_folder}\";TRIGA_MODULES_FROM_COMMAND=\"${modules_from_command}\"")
target_link_libraries(triga_objects PUBLIC ${libraries})

add_library(triga_shared SHARED $<TARGET_OBJECTS:triga_objects>)
target_link_libraries(triga_shared PRIVATE ${libraries})
set_target_properties(triga_shared PROPERTIES VERSION ${PROJECT_VERSION}
                                              SOVERSION ${PROJECT_VERSION_MAJOR})

# The archive holds one object whose internal names are local, so they cannot clash with a program's.
set(prelinked ${PROJECT_BINARY_DIR}/triga.o)
if(NOT APPLE) # whose linker does this by itself
  set(localize COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${prelinked})
endif()
add_custom_command(
  OUTPUT ${prelinked}
  COMMAND ${CMAKE_LINKER} -r -o ${prelinked} $<TARGET_OBJECTS:triga_objects> ${localize}
  DEPENDS triga_objects $<TARGET_OBJECTS:triga_objects>
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(triga_static STATIC ${prelinked})

# An installed archive names the libraries themselves, so that its users need no pkg-config.
list(TRANSFORM libraries REPLACE "PkgConfig::.*" "$<BUILD_INTERFACE:\\0>" OUTPUT_VARIABLE needed)
target_link_libraries(triga_static PUBLIC ${needed})
foreach(argument ${file_libraries_LDFLAGS})
  target_link_libraries(triga_static INTERFACE $<INSTALL_INTERFACE:${argument}>)
endforeach()

foreach(kind shared static)
  target_include_directories(triga_${kind} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_compile_features(triga_${kind} INTERFACE c_std_11)
  set_target_properties(triga_${kind} PROPERTIES OUTPUT_NAME triga EXPORT_NAME ${kind}
                                                 LINKER_LANGUAGE C)
  add_library(triga::${kind} ALIAS triga_${kind})
endforeach()
add_library(triga::triga ALIAS triga_shared)
