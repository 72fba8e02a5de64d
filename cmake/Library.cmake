# libtriga, shared and static, from one set of objects. Tests link the objects themselves.

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/*.c)

list(FILTER sources EXCLUDE REGEX "/src/(backends/cuda|comm/mpi)/") # modules of their own

include(GNUInstallDirs)
find_package(Threads REQUIRED)
set(libraries Threads::Threads m ${CMAKE_DL_LIBS})

if(TRIGA_CORE_ONLY)
  list(FILTER sources EXCLUDE REGEX
       "/src/(formats|models|data/readers|data/tokenizers|train/checkpoint)/|/run_folder\\.c$")
else()
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(file_libraries REQUIRED IMPORTED_TARGET jansson zlib libcurl libxxhash
                    libjpeg libpng libarchive libutf8proc libpcre2-8 libprotobuf-c)
  include(cmake/OnnxSchema.cmake)
  list(APPEND sources ${onnx_source})
  list(APPEND libraries PkgConfig::file_libraries)
endif()

add_library(triga_objects OBJECT ${sources})
target_include_directories(triga_objects PUBLIC include src)
target_include_directories(triga_objects SYSTEM PUBLIC ${onnx_folder})
target_compile_definitions(triga_objects PUBLIC TRIGA_CORE_ONLY=$<BOOL:${TRIGA_CORE_ONLY}>)
set_source_files_properties(
  src/device/loader.c PROPERTIES COMPILE_DEFINITIONS
                                 TRIGA_MODULE_FOLDER="${CMAKE_INSTALL_FULL_LIBDIR}/triga")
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
target_link_libraries(triga_static PUBLIC ${libraries})

foreach(kind shared static)
  target_include_directories(triga_${kind} PUBLIC include)
  set_target_properties(triga_${kind} PROPERTIES OUTPUT_NAME triga LINKER_LANGUAGE C)
  add_library(triga::${kind} ALIAS triga_${kind})
endforeach()
