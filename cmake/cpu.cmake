# The CPU back end. src/device/cpu/simd is compiled once for each instruction set.
lamna_add_folders(lamna device/cpu)

function(lamna_add_isa isa)
  add_library(lamna_${isa} OBJECT)
  lamna_add_folders(lamna_${isa} device/cpu/simd)
  target_include_directories(lamna_${isa} PRIVATE include src)
  target_compile_definitions(lamna_${isa} PRIVATE LAMNA_ISA=${isa})
  # Kernels keep their sums in registers only when optimised, so debug builds optimise them too.
  target_compile_options(lamna_${isa} PRIVATE -O2 -ffp-contract=fast -fno-math-errno ${ARGN})
  target_sources(lamna PRIVATE $<TARGET_OBJECTS:lamna_${isa}>)
endfunction()

# A warp gives the same bytes on every back end only if each step rounds to f32.
set_source_files_properties(src/device/cpu/simd/warp.c PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

lamna_add_isa(generic)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  lamna_add_isa(avx2 -mavx2 -mfma -mf16c)
  lamna_add_isa(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
endif()
