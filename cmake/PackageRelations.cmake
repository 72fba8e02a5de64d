# Run by CPack. The package depends on the libraries that libtriga needs. It only suggests those of the
# modules, which are loaded on first use, so that installing it brings in no MPI and no CUDA.

find_program(DPKG_SHLIBDEPS dpkg-shlibdeps)
if(NOT DPKG_SHLIBDEPS)
  message(FATAL_ERROR "A .deb needs dpkg-shlibdeps; install dpkg-dev")
endif()

function(packages_needed_by result)
  set(scratch ${CPACK_TRIGA_BUILD_FOLDER}/shlibdeps)
  file(WRITE ${scratch}/debian/control "")
  execute_process(COMMAND ${DPKG_SHLIBDEPS} -O --ignore-missing-info ${ARGN}
                  WORKING_DIRECTORY ${scratch} OUTPUT_VARIABLE line ERROR_VARIABLE ignored
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE "shlibs:Depends=" "" line "${line}")
  string(REPLACE ", " ";" line "${line}")
  set(${result} ${line} PARENT_SCOPE)
endfunction()

packages_needed_by(needed ${CPACK_TRIGA_BUILD_FOLDER}/libtriga.so)
file(GLOB wires ${CPACK_TRIGA_BUILD_FOLDER}/triga-gloo.so ${CPACK_TRIGA_BUILD_FOLDER}/triga-*mpi*.so)
if(wires)
  packages_needed_by(suggested ${wires})
  list(FILTER suggested EXCLUDE REGEX "^libc6")
endif()
list(APPEND suggested dataset-fashion-mnist)

list(JOIN needed ", " CPACK_DEBIAN_PACKAGE_DEPENDS)
list(JOIN suggested ", " CPACK_DEBIAN_PACKAGE_SUGGESTS)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
