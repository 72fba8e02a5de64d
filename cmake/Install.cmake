# What `cmake --install` puts in a prefix. Every file finds the others by a relative path, so the prefix
# can be chosen then, and moved later.

include(CMakePackageConfigHelpers)

install(TARGETS triga_shared triga_static EXPORT triga)
install(DIRECTORY include/triga TYPE INCLUDE)

# `./run demo` builds the cuda back end only where there is a GPU.
get_property(modules GLOBAL PROPERTY TRIGA_MODULES)
if(modules)
  install(TARGETS ${modules} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/triga OPTIONAL)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/triga)
install(EXPORT triga NAMESPACE triga:: FILE trigaTargets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(trigaConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/trigaConfig.cmake ${PROJECT_BINARY_DIR}/trigaConfigVersion.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH pc_includes ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN file_libraries_LDFLAGS " " pc_libraries)
configure_file(cmake/triga.pc.in triga.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/triga.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(FILES README.md CONTRIBUTING.md LICENSE TYPE DOC)
install(DIRECTORY docs examples TYPE DOC PATTERN CMakeLists.txt EXCLUDE PATTERN __pycache__ EXCLUDE)

if(TARGET triga)
  install(TARGETS triga)
  set(share ${PROJECT_BINARY_DIR}/share)
  set(data ${CMAKE_INSTALL_DATADIR})
  install(FILES ${share}/triga.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 OPTIONAL)
  install(FILES ${share}/triga.bash DESTINATION ${data}/bash-completion/completions RENAME triga OPTIONAL)
  install(FILES ${share}/_triga DESTINATION ${data}/zsh/site-functions OPTIONAL)
  install(FILES ${share}/triga.fish DESTINATION ${data}/fish/vendor_completions.d OPTIONAL)
endif()
