# Builds into $build.

# All that the program is made from. A folder's time changes when a file joins or leaves it.
build_inputs=("$root"/{CMakeLists.txt,cmake,data,include,src,web})
# Holds the checkout's path, and bears the time at which the last good build started.
build_stamp=$build/launcher.stamp

# A few milliseconds, where asking CMake and Ninja takes a few dozen.
program_is_current() {
    [[ -x $build/lamna && -f $build_stamp && $(<"$build_stamp") == "$root" &&
        -z $(find "${build_inputs[@]}" -newer "$build_stamp" -print -quit) ]]
}

# compile FOLDER TARGET [CMAKE_OPTION...]: the caller holds the folder's lock.
compile() {
    local folder=$1 target=$2 options=("${@:3}")
    install_packages "${build_packages[@]}"
    # CMake refuses a folder that was configured for another path, as after moving the checkout.
    grep -qsxF "CMAKE_HOME_DIRECTORY:INTERNAL=$root" "$folder/CMakeCache.txt" ||
        options+=(--fresh -G Ninja)
    say "building"
    quietly cmake -S "$root" -B "$folder" "${options[@]}" ||
        die_without "the build could not be configured" "${build_packages[@]}"
    quietly cmake --build "$folder" --target "$target" --parallel "$(nproc)" ||
        die "the build failed"
}

build_program() (
    lock "$build"
    program_is_current && return # another run built it meanwhile
    printf '%s\n' "$root" >"$build_stamp.new"
    compile "$build" lamna-cli
    mv "$build_stamp.new" "$build_stamp"
)

# install_lamna PREFIX
install_lamna() (
    lock "$build"
    compile "$build" lamna-installed
    local as_root=()
    mkdir -p "$1" 2>/dev/null && [[ -w $1 ]] || as_root=(sudo)
    quietly "${as_root[@]}" cmake --install "$build" --prefix "$1" ||
        die "could not install into $1; name a folder of your own, as in ./lamna install ~/.local"
    [[ $1 != /usr* ]] || "${as_root[@]}" /sbin/ldconfig
    say "installed $1/bin/lamna"
)

# Prints the package's path.
make_package() (
    lock "$build"
    install_packages "${deb_packages[@]}"
    compile "$build" lamna-installed
    rm -f "$build"/lamna_*.deb
    quietly cpack --config "$build/CPackConfig.cmake" -B "$build" ||
        die_without "the package could not be made" "${deb_packages[@]}"
    printf '%s\n' "$build"/lamna_*.deb
)
