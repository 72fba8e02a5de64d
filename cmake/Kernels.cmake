# The files that instantiate the cpu back end's routines. Only they may use instructions beyond the
# target's baseline: the back end calls into one after it has asked the processor.

function(triga_isa_options name)
  # Left alone, GCC packs the micro-kernel's row addresses into vectors and takes them out again.
  set_source_files_properties(${PROJECT_SOURCE_DIR}/src/backends/cpu/isa/${name}.c
                              PROPERTIES COMPILE_OPTIONS "-fno-tree-slp-vectorize;${ARGN}")
endfunction()

triga_isa_options(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
  triga_isa_options(avx2 -mavx2 -mfma -mf16c)
  triga_isa_options(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma)
else()
  triga_isa_options(neon)
endif()
