cmake_minimum_required(VERSION 3.25)
project(lamna VERSION 0.1.0 LANGUAGES C DESCRIPTION "Stable Diffusion and Llama chat in one C program")

option(LAMNA_CPU "Build the CPU back end" ON)
option(LAMNA_CUDA "Build the CUDA back end (needs nothing until it runs)" ON)
option(LAMNA_HIP "Build the HIP back end (needs nothing until it runs)" ON)
option(LAMNA_VULKAN "Build the Vulkan back end (needs Vulkan's headers)" ON)
option(LAMNA_PROGRAM "Build the program, with its studio and server" ${PROJECT_IS_TOP_LEVEL})
option(LAMNA_INSTALL "Build the shared library, and install" ${PROJECT_IS_TOP_LEVEL})
option(LAMNA_WERROR "Take warnings as errors" ${PROJECT_IS_TOP_LEVEL})
include(CMakeDependentOption)
cmake_dependent_option(LAMNA_TESTS "Build the tests (needs cmocka)" ${PROJECT_IS_TOP_LEVEL}
                       LAMNA_PROGRAM OFF)
set(LAMNA_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    $<$<BOOL:${LAMNA_WERROR}>:-Werror> -Wno-missing-field-initializers)
# For a parent project that names no build type.
add_compile_options($<$<CONFIG:>:-O2>)
add_compile_definitions(_GNU_SOURCE)
if(LAMNA_SANITIZE)
  add_compile_options(-g1 -fsanitize=${LAMNA_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${LAMNA_SANITIZE})
endif()

include(cmake/embed.cmake)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
# The engine's libraries. Those of the program alone are further down.
set(lamna_needs
  jansson
  libcrypto
  libcurl
  libexif
  libjpeg
  libpcre2-8
  libpng
  libutf8proc
  libwebp
  libwebpdemux
  libwebpmux
  libxxhash
  libzip
  lua5.4
  zlib)
pkg_check_modules(LAMNA_NEEDS IMPORTED_TARGET ${lamna_needs})
if(NOT LAMNA_NEEDS_FOUND)
  # pip and parent projects come here without the launcher, which would have installed them.
  execute_process(COMMAND bash -c [[. scripts/packages.sh; echo "${engine_packages[*]%%|*}"]]
                  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE packages)
  message(FATAL_ERROR "A library is missing. On Debian and Ubuntu, run: apt-get install ${packages}")
endif()

# Adds the C files of the named folders under src/ to a target.
function(lamna_add_folders target)
  foreach(folder IN LISTS ARGN)
    file(GLOB sources CONFIGURE_DEPENDS src/${folder}/*.c)
    target_sources(${target} PRIVATE ${sources})
  endforeach()
endfunction()

add_library(lamna STATIC)
lamna_add_folders(lamna base graph target compile kernels device device/ref runtime weights weights/hub
                  text image models pipeline pipeline/script)
target_include_directories(lamna PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                 PRIVATE src)
target_compile_definitions(lamna PRIVATE LAMNA_VERSION="${PROJECT_VERSION}"
                                         LAMNA_SAMPLE_FOLDER="${PROJECT_SOURCE_DIR}/data/sample")
target_link_libraries(lamna PRIVATE PkgConfig::LAMNA_NEEDS Threads::Threads m ${CMAKE_DL_LIBS})
lamna_embed(lamna lamna_architectures src/weights/architectures.json)
lamna_embed(lamna lamna_clip_vocab data/sample/tokenizer/vocab.json)
lamna_embed(lamna lamna_clip_merges data/sample/tokenizer/merges.txt)
lamna_embed(lamna lamna_lua_helpers src/pipeline/script/helpers.lua)
lamna_embed(lamna lamna_lua_blend data/scripts/blend.lua)
lamna_embed(lamna lamna_lua_tiles data/scripts/tiles.lua)

if(LAMNA_CPU)
  include(cmake/cpu.cmake)
  target_compile_definitions(lamna PRIVATE LAMNA_HAS_CPU)
endif()

# src/kernels/cuda/map.cu becomes lamna_cuda_map.
file(GLOB templates CONFIGURE_DEPENDS src/kernels/*/*)
foreach(template IN LISTS templates)
  string(REGEX REPLACE ".*/(.*)/(.*)\\..*" "lamna_\\1_\\2" symbol ${template})
  lamna_embed(lamna ${symbol} ${template})
endforeach()

if(LAMNA_VULKAN)
  lamna_add_folders(lamna device/vulkan)
  target_compile_definitions(lamna PRIVATE LAMNA_HAS_VULKAN)
endif()

if(LAMNA_CUDA OR LAMNA_HIP)
  lamna_add_folders(lamna device/gpu)
endif()

if(LAMNA_HIP)
  lamna_add_folders(lamna device/hip)
  target_compile_definitions(lamna PRIVATE LAMNA_HAS_HIP)
endif()

if(LAMNA_CUDA)
  lamna_add_folders(lamna device/cuda)
  target_compile_definitions(lamna PRIVATE LAMNA_HAS_CUDA)
endif()

include(cmake/shared.cmake)
add_library(lamna::static ALIAS lamna)
add_library(lamna::shared ALIAS lamna_shared)
if(BUILD_SHARED_LIBS)
  add_library(lamna::lamna ALIAS lamna_shared)
else()
  add_library(lamna::lamna ALIAS lamna)
endif()

# A program that links the engine and the studio, and may include their private headers.
function(lamna_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE lamna_studio)
endfunction()

if(LAMNA_PROGRAM)
  pkg_check_modules(LAMNA_PROGRAM_NEEDS REQUIRED IMPORTED_TARGET
    sqlite3
    libmicrohttpd
    libnats)

  add_library(lamna_studio STATIC)
  lamna_add_folders(lamna_studio studio)
  target_include_directories(lamna_studio PUBLIC src)
  target_link_libraries(lamna_studio PUBLIC lamna PkgConfig::LAMNA_NEEDS
                                            PkgConfig::LAMNA_PROGRAM_NEEDS Threads::Threads m)

  # The op table, for `lamna devices --check` and the tests.
  add_library(op_table STATIC)
  lamna_add_folders(op_table check)
  target_include_directories(op_table PRIVATE src)
  target_link_libraries(op_table PUBLIC lamna)

  lamna_program(lamna-cli)
  target_link_libraries(lamna-cli PRIVATE op_table)
  lamna_add_folders(lamna-cli cluster server cli)
  lamna_embed(lamna-cli lamna_api_shapes src/server/shapes.json)
  file(GLOB page CONFIGURE_DEPENDS web/*.html web/*.css web/*.js web/*.svg)
  foreach(file IN LISTS page)
    cmake_path(GET file FILENAME name)
    string(MAKE_C_IDENTIFIER ${name} name)
    lamna_embed(lamna-cli lamna_web_${name} ${file})
  endforeach()
  set_target_properties(lamna-cli PROPERTIES OUTPUT_NAME lamna)
endif()

if(LAMNA_INSTALL)
  include(cmake/install.cmake)
endif()

if(LAMNA_TESTS)
  # They see the public headers alone, as a user's program does.
  foreach(example generate sharpness)
    add_executable(${example} examples/${example}.c)
    target_link_libraries(${example} PRIVATE lamna)
    set_target_properties(${example} PROPERTIES RUNTIME_OUTPUT_DIRECTORY examples)
  endforeach()

  if(LAMNA_CUDA)
    lamna_program(schedules bench/schedules.c)
  endif()
  lamna_program(seeded_checkpoint bench/seeded_checkpoint.c)
  enable_testing()
  add_subdirectory(tests)
endif()
