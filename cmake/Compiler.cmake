# Language, warnings and sanitizers, for everything in this project.

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Kernels without optimization are of no use, so a project that fetches triga and names no build type
# still gets it.
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-O3>)
endif()

add_compile_definitions(_XOPEN_SOURCE=700 _FILE_OFFSET_BITS=64)
set(c_options -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wvla -Wformat=2 -Wundef
              -Wstrict-prototypes -Wmissing-prototypes)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:C>:${c_options}>"
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-unknown-pragmas>"
  # Results must not depend on whether a compiler chooses to fuse a multiply and an add.
  "$<$<COMPILE_LANGUAGE:C,CXX>:-ffp-contract=off;-fno-math-errno>")

if(TRIGA_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-Werror>)
endif()

if(TRIGA_SANITIZE)
  set(sanitize -fsanitize=${TRIGA_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${sanitize}>")
  add_link_options(-fsanitize=${TRIGA_SANITIZE})
  add_compile_definitions(TRIGA_SANITIZED)
endif()
