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
