pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Each c/test_*.c is a test. Each tools/*.c is a program that the Python tests drive.
file(GLOB support CONFIGURE_DEPENDS c/support/*.c)
file(GLOB tests CONFIGURE_DEPENDS c/test_*.c)
file(GLOB tools CONFIGURE_DEPENDS tools/*.c)
if(NOT LAMNA_CUDA)
  list(FILTER tests EXCLUDE REGEX test_cuda)
endif()
if(NOT LAMNA_VULKAN)
  list(FILTER tests EXCLUDE REGEX /test_vulkan_[^/]*$)
  list(FILTER tools EXCLUDE REGEX /vulkan_[^/]*$)
endif()

add_library(test_support OBJECT ${support})
target_include_directories(test_support PUBLIC c ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_support PUBLIC op_table PkgConfig::CMOCKA)

foreach(source IN LISTS tests tools)
  cmake_path(GET source STEM name)
  lamna_program(${name} ${source})
  if(source IN_LIST tests)
    target_link_libraries(${name} PRIVATE test_support)
    add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT LAMNA_CACHE=${PROJECT_BINARY_DIR}/test-cache)
  endif()
endforeach()
set_tests_properties(test_ops PROPERTIES COST 1000) # the longest, so it starts first

# Preloaded into a program, it kills it at a chosen change to the disk.
add_library(kill_at MODULE preload/kill_at.c)
target_link_libraries(kill_at PRIVATE ${CMAKE_DL_LIBS})

# Stand-ins for GPUs' libraries, built to stand_in/lib under the names of the real ones.
function(lamna_stand_in name suffix)
  add_library(stand_in_${name} MODULE ${ARGN})
  set_target_properties(stand_in_${name} PROPERTIES OUTPUT_NAME ${name} SUFFIX ${suffix}
                                                    LIBRARY_OUTPUT_DIRECTORY stand_in/lib)
  target_compile_options(stand_in_${name} PRIVATE -Wno-missing-prototypes)
  target_link_libraries(stand_in_${name} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endfunction()
lamna_stand_in(amdhip64 .so.6 stand_in/hip/runtime.c stand_in/hip/waves.c)
lamna_stand_in(hiprtc .so.6 stand_in/hip/compiler.c)
target_compile_definitions(stand_in_hiprtc PRIVATE
  STAND_IN_BUILT_INS="${CMAKE_CURRENT_SOURCE_DIR}/stand_in/hip/amdgcn.inc")
if(LAMNA_VULKAN)
  lamna_stand_in(vulkan .so.1 stand_in/vulkan.c)
endif()

# The linker sends the calls that faults.c wraps there.
file(STRINGS c/faults/faults.c wrapped REGEX "^WRAP")
list(TRANSFORM wrapped REPLACE "^[^,]*, ([a-z0-9_]+),.*" "LINKER:--wrap=\\1")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS c/faults/faults.c)
target_sources(test_faults PRIVATE c/faults/faults.c)
target_link_options(test_faults PRIVATE ${wrapped})

# Each fuzz/*.c is a libFuzzer target: see scripts/fuzz. In an ordinary build it replays its seeds.
option(LAMNA_FUZZ "Link the fuzz targets with libFuzzer (needs clang)" OFF)
file(GLOB fuzzers CONFIGURE_DEPENDS fuzz/*.c)
foreach(source IN LISTS fuzzers)
  cmake_path(GET source STEM name)
  lamna_program(fuzz_${name} ${source})
  target_include_directories(fuzz_${name} PRIVATE fuzz)
  if(LAMNA_FUZZ)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(fuzz_${name} PRIVATE fuzz/support/replay.c)
  endif()
  file(GLOB seeds CONFIGURE_DEPENDS fuzz/seeds/${name}/*)
  add_test(NAME fuzz_${name} COMMAND fuzz_${name} ${seeds})
endforeach()
