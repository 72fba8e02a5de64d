# Run by CPack. The package depends on the libraries that libtriga needs. Modules are loaded on first
# use, so it recommends Gloo's, which is small and serves `triga launch`, and only suggests MPI's.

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
list(JOIN needed ", " CPACK_DEBIAN_PACKAGE_DEPENDS)

# Sets `relation` to the `others`, and to what the modules that match `pattern` need.
function(relate relation pattern others)
  file(GLOB modules ${CPACK_TRIGA_BUILD_FOLDER}/${pattern})
  if(modules)
    packages_needed_by(packages ${modules})
    list(FILTER packages EXCLUDE REGEX "^libc6")
  endif()
  list(APPEND packages ${others})
  list(JOIN packages ", " line)
  set(CPACK_DEBIAN_PACKAGE_${relation} ${line} PARENT_SCOPE)
endfunction()

relate(RECOMMENDS triga-gloo.so ca-certificates)
relate(SUGGESTS triga-*mpi*.so dataset-fashion-mnist)
