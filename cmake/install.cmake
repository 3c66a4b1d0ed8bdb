# `cmake --install`. What is installed finds its other parts by relative paths, so it may be moved.
if(SKBUILD)
  set(CMAKE_INSTALL_BINDIR ${SKBUILD_SCRIPTS_DIR})
endif()
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(made ${PROJECT_BINARY_DIR}/packaging)
set(share ${CMAKE_INSTALL_DATADIR})

# All that `all` builds but the tests.
add_custom_target(lamna-installed DEPENDS lamna lamna_shared)

# The Python package takes the component "runtime" alone.
install(TARGETS lamna_shared EXPORT lamna-shared
        LIBRARY COMPONENT runtime NAMELINK_COMPONENT development
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY data/sample DESTINATION ${share}/lamna COMPONENT runtime)

# The launcher's `fetch-nvidia`, as one file.
set(fetcher "#!/usr/bin/env bash\nset -euo pipefail\nroot=\n")
foreach(part common packages nvidia)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS scripts/${part}.sh)
  file(READ scripts/${part}.sh text)
  string(APPEND fetcher "\n${text}")
endforeach()
string(REPLACE "./lamna fetch-nvidia" "lamna-fetch-nvidia" fetcher "${fetcher}")
file(WRITE ${made}/lamna-fetch-nvidia
     "${fetcher}\n((\$# == 0)) || die \"this takes no arguments\" 2\nfetch_nvidia\n")
install(PROGRAMS ${made}/lamna-fetch-nvidia TYPE BIN COMPONENT runtime)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME development)
install(TARGETS lamna EXPORT lamna-static INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/lamna TYPE INCLUDE)

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/lamna)
set_target_properties(lamna PROPERTIES EXPORT_NAME static)
set_target_properties(lamna_shared PROPERTIES EXPORT_NAME shared)
install(EXPORT lamna-static NAMESPACE lamna:: DESTINATION ${cmake_folder})
install(EXPORT lamna-shared NAMESPACE lamna:: DESTINATION ${cmake_folder})
configure_file(packaging/lamna-config.cmake.in ${made}/lamna-config.cmake @ONLY)
write_basic_package_version_file(${made}/lamna-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${made}/lamna-config.cmake ${made}/lamna-config-version.cmake
        DESTINATION ${cmake_folder})

set(pc_folder ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH pc_to_include ${pc_folder} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN LAMNA_NEEDS_LDFLAGS " " private_libraries)
configure_file(packaging/lamna.pc.in ${made}/lamna.pc @ONLY)
install(FILES ${made}/lamna.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(NOT LAMNA_PROGRAM)
  return()
endif()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME program)
install(TARGETS lamna-cli)
add_dependencies(lamna-installed lamna-cli)
install(FILES README.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC)
install(FILES packaging/completion.bash DESTINATION ${share}/bash-completion/completions RENAME lamna)
install(FILES packaging/completion.fish DESTINATION ${share}/fish/vendor_completions.d
        RENAME lamna.fish)
# Debian's zsh looks in another folder under /usr than under /usr/local.
foreach(folder site-functions vendor-completions)
  install(FILES packaging/completion.zsh DESTINATION ${share}/zsh/${folder} RENAME _lamna)
endforeach()

# The program writes its own manual page, so a cross-build has one only with an emulator.
if(NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR)
  add_custom_command(OUTPUT ${made}/lamna.1 COMMAND lamna-cli help man > ${made}/lamna.1
                     DEPENDS lamna-cli)
  add_custom_target(lamna-manual ALL DEPENDS ${made}/lamna.1)
  add_dependencies(lamna-installed lamna-manual)
  install(FILES ${made}/lamna.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/deb.cmake)
endif()
