# Only these files may use instructions beyond the target's baseline: the cpu back end calls into
# one after it has asked the processor.

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
  set_source_files_properties(${PROJECT_SOURCE_DIR}/src/backends/cpu/isa/avx2.c
                              PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma")
  set_source_files_properties(${PROJECT_SOURCE_DIR}/src/backends/cpu/isa/avx512.c
                              PROPERTIES COMPILE_OPTIONS "-mavx512f;-mavx512dq;-mfma")
endif()
