# The `triga` command. It sees the public headers only, as any other program would.

file(GLOB command_sources CONFIGURE_DEPENDS *.c)
add_executable(triga ${command_sources})
target_link_libraries(triga PRIVATE triga::static)
add_dependencies(triga triga_modules)
set_target_properties(triga PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)
target_link_libraries(triga PRIVATE PkgConfig::jansson)
