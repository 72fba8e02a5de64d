# The files that instantiate the cpu back end's routines. Only they may use instructions beyond the
# target's baseline: the back end calls into one after it has asked the processor.

function(triga_isa_options name)
  # Left alone, GCC packs the micro-kernel's row addresses into vectors and takes them out again.
  set_source_files_properties(${PROJECT_SOURCE_DIR}/src/backends/cpu/${name}.c
                              PROPERTIES COMPILE_OPTIONS "-fno-tree-slp-vectorize;${ARGN}")
endfunction()

foreach(folder isa integers)
  triga_isa_options(${folder}/portable)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
    set(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma)
    triga_isa_options(${folder}/avx2 -mavx2 -mfma -mf16c)
    triga_isa_options(${folder}/avx512 ${avx512})
    triga_isa_options(integers/avx512_vnni ${avx512} -mavx512vnni)
  elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
    triga_isa_options(${folder}/neon)
    triga_isa_options(integers/neon_dot -march=armv8.2-a+dotprod)
  endif()
endforeach()
