# The shared library: the static one's objects, of which only the public functions show.
file(GLOB headers CONFIGURE_DEPENDS include/lamna/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
set(exports "")
foreach(header IN LISTS headers)
  # A declaration starts in the first column, and a comment with a slash.
  file(READ ${header} text)
  string(REGEX MATCHALL "\n([a-z][a-z0-9_ *]*[ *])?lamna_[a-z0-9_]+\\(" declarations "${text}")
  list(TRANSFORM declarations REPLACE ".*(lamna_[a-z0-9_]+)\\($" "\\1")
  list(APPEND exports ${declarations})
endforeach()
set(script ${PROJECT_BINARY_DIR}/exports.map)
file(CONFIGURE OUTPUT ${script} CONTENT "{ global: @exports@; local: *; };\n" @ONLY)

add_library(lamna_shared SHARED $<TARGET_OBJECTS:lamna>)
target_include_directories(lamna_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(lamna_shared PRIVATE lamna)
# Its threads and the drivers that it loads outlive a dlclose().
target_link_options(lamna_shared PRIVATE LINKER:--version-script=${script} LINKER:-z,nodelete)
# The interface only grows, so the soname stays.
set_target_properties(lamna_shared PROPERTIES OUTPUT_NAME lamna VERSION ${PROJECT_VERSION}
                                              SOVERSION 0 LINK_DEPENDS ${script})
if(NOT LAMNA_INSTALL)
  set_target_properties(lamna_shared PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
