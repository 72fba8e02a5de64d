# A toolchain for 64-bit Arm Linux whose programs run under qemu-user, to test NEON on any machine.
# `./run test neon` unpacks the libraries that the tests need under build/arm64.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)

get_filename_component(unpacked ${CMAKE_CURRENT_LIST_DIR}/../build/arm64/root ABSOLUTE)
set(unpacked_libraries ${unpacked}/usr/lib/aarch64-linux-gnu)
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${unpacked})
set(ENV{PKG_CONFIG_LIBDIR} ${unpacked_libraries}/pkgconfig)
set(ENV{PKG_CONFIG_PATH} "")
set(CMAKE_LIBRARY_PATH ${unpacked_libraries})

set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu
                                  -E LD_LIBRARY_PATH=/usr/aarch64-linux-gnu/lib:${unpacked_libraries})
