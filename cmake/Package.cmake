# `cpack` in the build folder makes one .deb of all that is installed.

set(TRIGA_MAINTAINER "triga <triga@localhost>" CACHE STRING "The .deb's Maintainer, as NAME <ADDRESS>")

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT ${TRIGA_MAINTAINER})
set(CPACK_PACKAGE_DESCRIPTION
    "A library and a command that train on CPU cores, GPUs and many machines, with
data, tensor and pipeline parallelism and mixed precision, and shrink to INT8.")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_SOURCE_DIR}/cmake/PackageRelations.cmake)
set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_SOURCE_DIR}/cmake/PackageLayout.cmake)
set(CPACK_TRIGA_BUILD_FOLDER ${PROJECT_BINARY_DIR})
include(CPack)
