# Language, warnings and sanitizers, for everything in this project.

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_compile_definitions(_XOPEN_SOURCE=700 _FILE_OFFSET_BITS=64)
add_compile_options(
  -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wvla -Wformat=2 -Wundef
  -Wstrict-prototypes -Wmissing-prototypes
  # Results must not depend on whether a compiler chooses to fuse a multiply and an add.
  -ffp-contract=off -fno-math-errno)

if(TRIGA_WERROR)
  add_compile_options(-Werror)
endif()

if(TRIGA_SANITIZE)
  add_compile_options(-fsanitize=${TRIGA_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TRIGA_SANITIZE})
endif()
