# The `triga` command. It sees the public headers only, as any other program would.

file(GLOB command_sources CONFIGURE_DEPENDS *.c)
add_executable(triga ${command_sources})
target_link_libraries(triga PRIVATE triga::static)
add_dependencies(triga triga_modules)
set_target_properties(triga PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)
target_link_libraries(triga PRIVATE PkgConfig::jansson)

# The command writes its own man page and completions.
if(NOT CMAKE_CROSSCOMPILING AND NOT TRIGA_SANITIZE)
  set(share ${PROJECT_BINARY_DIR}/share)
  add_custom_command(
    TARGET triga POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E make_directory ${share}
    COMMAND triga manual > ${share}/triga.1
    COMMAND triga completion bash > ${share}/triga.bash
    COMMAND triga completion zsh > ${share}/_triga
    COMMAND triga completion fish > ${share}/triga.fish
    VERBATIM)
endif()
