# A toolchain file for 64-bit Arm. CMAKE_SYSROOT names a folder with that system's libraries.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)

set(ENV{PKG_CONFIG_SYSROOT_DIR} ${CMAKE_SYSROOT})
set(ENV{PKG_CONFIG_LIBDIR}
    ${CMAKE_SYSROOT}/usr/lib/aarch64-linux-gnu/pkgconfig:${CMAKE_SYSROOT}/usr/share/pkgconfig)

find_program(LAMNA_QEMU qemu-aarch64)
if(LAMNA_QEMU)
  set(CMAKE_CROSSCOMPILING_EMULATOR ${LAMNA_QEMU} -L ${CMAKE_SYSROOT})
endif()
