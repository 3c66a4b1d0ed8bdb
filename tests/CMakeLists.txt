pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Each c/test_*.c is a test. Each tools/*.c is a program that the Python tests drive.
file(GLOB support CONFIGURE_DEPENDS c/support/*.c)
file(GLOB tests CONFIGURE_DEPENDS c/test_*.c)
file(GLOB tools CONFIGURE_DEPENDS tools/*.c)
if(NOT LAMNA_CUDA)
  list(FILTER tests EXCLUDE REGEX test_cuda)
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

# Preloaded into a program, it kills it at a chosen change to the disk.
add_library(kill_at MODULE preload/kill_at.c)
target_link_libraries(kill_at PRIVATE ${CMAKE_DL_LIBS})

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
