# Every fuzz/fuzz_NAME.c is a libFuzzer program, and the target fuzz_NAME. `fuzzers` builds them all.

add_custom_target(fuzzers)
file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz_*.c)
foreach(source ${fuzz_sources})
  get_filename_component(target ${source} NAME_WE)
  add_executable(${target} ${source} $<TARGET_OBJECTS:triga_objects>)
  target_link_libraries(${target} PRIVATE triga_objects)
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${target})
endforeach()
