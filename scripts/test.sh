# ./lamna test

test_usage="usage: ./lamna test [MODE] [-- PYTEST_ARGUMENT...]

With no mode: the linters, the C tests and the Python tests.
  --quick      the C tests, and the Python tests that are not marked slow
  --gpu        the C and Python tests; fails when there is no GPU
  --published  download the published models, and compare Lamna with diffusers on them
  --long       the tests that take too long for CI: soaks, whole sweeps, other systems
  --sanitize   the C tests, the server and the cluster under AddressSanitizer and
               UndefinedBehaviorSanitizer, and the threaded ones under ThreadSanitizer
  --lint       clang-format, clang-tidy, ruff, mypy, shellcheck and deno"

venv=${LAMNA_VENV:-$root/.venv}
[[ $venv == /* ]] || venv=$PWD/$venv
failed_stages=()
# How far clang-tidy follows a function's paths: clang's shallow budget. --lint has its deep one.
analyser_nodes=75000

prepare_python() (
    lock "$venv"
    cat requirements*.txt | cmp -s - "$venv/requirements.txt" && return
    say "installing requirements.txt into $venv (about 5 GB, nearly all of it PyTorch)"
    [[ -x $venv/bin/pip ]] || quietly python3 -m venv "$venv" ||
        die_without "could not make $venv" "${python_packages[@]}"
    local install=(quietly "$venv/bin/pip" install --disable-pip-version-check)
    { "${install[@]}" -r requirements.txt && "${install[@]}" --no-deps -r requirements-alone.txt; } ||
        die "the Python packages did not install; they need Python 3.11 or later, and the network"
    cat requirements*.txt >"$venv/requirements.txt"
)

# Vulkan in software, with its validation layers. conda-forge's has cooperative matrices.
prepare_lavapipe() (
    [[ -d $venv/lavapipe/share/vulkan ]] && return
    have micromamba && quietly micromamba create --yes --prefix "$venv/lavapipe" --channel conda-forge \
        mesa-lavapipe shaderc vulkan-validation-layers && return
    install_packages libvulkan1 mesa-vulkan-drivers vulkan-validationlayers
)

# Unpacked rather than installed where that works, since its package starts a service.
prepare_nats() (
    PATH=$PATH:/usr/sbin:$venv/nats/usr/sbin have nats-server && return
    mkdir -p "$venv/nats" && cd "$venv/nats" && uses_apt &&
        quietly apt-get download nats-server && dpkg-deb --extract nats-server*.deb . && return
    install_packages nats-server
)

# build_tests FOLDER [CMAKE_OPTION...]
build_tests() (
    lock "$1"
    compile "$1" all -DLAMNA_TESTS=ON "${@:2}"
)

# stage NAME COMMAND...: a failure does not hide the stages after it.
stage() {
    local start=$SECONDS result=passed
    printf '\n== %s\n' "$1"
    "${@:2}" || { result=FAILED && failed_stages+=("$1"); }
    printf '== %s %s in %d s\n' "$1" "$result" $((SECONDS - start))
}

# in_background COMMAND...: on the processors that the stages leave idle, until `collect`.
in_background() {
    exec {background}< <(
        trap 'exit 130' INT # which a shell in the background would ignore
        renice -n 19 -p $BASHPID >/dev/null
        output=$("$@") && status=0 || status=$?
        printf '%s' "${output:+$output$'\n'}"
        exit "$status"
    )
    background_process=$!
}

# Shows what that command wrote, and gives its status.
collect() {
    cat <&"$background"
    exec {background}<&-
    wait "$background_process"
}

check_layout() (
    shopt -s globstar nullglob
    "clang-format-$clang_version" --dry-run --Werror {bench,examples,include,src,tests}/**/*.[ch] \
        src/kernels/{cuda,hip,portable}/*
)

# Takes the files from the build, which leaves out those for other processors.
check_c() {
    "run-clang-tidy-$clang_version" -clang-tidy-binary "clang-tidy-$clang_version" -quiet \
        -extra-arg={-Xclang,-analyzer-config,-Xclang,max-nodes="$analyser_nodes"} \
        -j "$(nproc)" -p "$build" '^(?!.*/embedded/)' 2>&1 |
        sed -E 's/\x1b\[[0-9;]*m//g; /^(clang-tidy-|[0-9]+ warnings? generated)/d'
}

check_page() (
    export DENO_NO_UPDATE_CHECK=1 NO_COLOR=1
    cd web && "$venv/bin/deno" "$@"
)

# lint [COMMAND...]: the command runs beside clang-tidy, which takes minutes.
lint() {
    install_packages "${lint_packages[@]}"
    in_background check_c
    stage clang-format check_layout
    stage "ruff format" "$venv/bin/ruff" format --check
    stage "ruff check" "$venv/bin/ruff" check
    stage mypy "$venv/bin/mypy"
    stage "deno fmt" check_page fmt --check
    stage "deno lint" check_page lint
    stage "deno check" check_page check main.js
    stage shellcheck shellcheck --external-sources --check-sourced lamna .ci/run scripts/fuzz \
        packaging/completion.bash
    "$@"
    stage clang-tidy collect
}

test_c() {
    stage ctest ctest --test-dir "$1" --parallel "$(nproc)" --output-on-failure --no-tests=error
}

check_servers() {
    prepare_nats &&
        LAMNA_BUILD=$build-sanitize "$venv/bin/python" -m pytest \
            tests/python/test_{server,server_clients,server_jobs,gallery,cluster,threads}.py
}

# Unoptimised and without the CPU's kernels, since building takes far longer than the test.
check_threads() (
    lock "$build-threads"
    local target
    for target in test_embedding lamna-cli; do
        compile "$build-threads" "$target" -DLAMNA_TESTS=ON -DLAMNA_SANITIZE=thread \
            -DLAMNA_CPU=OFF -DCMAKE_BUILD_TYPE=Debug
    done
    prepare_nats || exit
    export TSAN_OPTIONS=halt_on_error=1 LAMNA_BUILD=$build-threads
    "$build-threads/tests/test_embedding" && "$venv/bin/python" -m pytest tests/python/test_threads.py
)

test_python() {
    install_packages "${test_packages[@]}"
    prepare_lavapipe
    prepare_nats
    stage pytest env LAMNA_BUILD="$build" LAMNA_LAVAPIPE="$venv/lavapipe" \
        "$venv/bin/python" -m pytest "$@"
}

test_both() {
    test_c "$build"
    test_python "$@"
}

run_tests() {
    local mode=all
    [[ ${1---} == -- ]] || { mode=$1 && shift; }
    [[ $mode == -h || $mode == --help ]] && echo "$test_usage" && return
    [[ $mode =~ ^(all|--(quick|gpu|published|long|sanitize|lint))$ && ${1---} == -- ]] ||
        die "$test_usage" 2
    shift || true

    cd "$root" || exit
    install_packages "${build_packages[@]}" "${python_packages[@]}" # while sudo can still ask
    in_background prepare_python
    if [[ $mode == --sanitize ]]; then
        build_tests "$build-sanitize" -DLAMNA_SANITIZE=address,undefined
    else
        build_tests "$build"
    fi
    collect
    case $mode in
    all) lint test_both "$@" ;;
    --quick) test_both -m "not slow" "$@" ;;
    --gpu) offer_nvidia; test_both --gpu "$@" ;;
    --published) offer_nvidia; test_python --published -m published "$@" ;;
    --long) install_packages "${long_packages[@]}"; test_python --long -m long "$@" ;;
    --sanitize)
        test_c "$build-sanitize"
        stage AddressSanitizer check_servers
        stage ThreadSanitizer check_threads
        ;;
    --lint) analyser_nodes=225000 && lint ;;
    esac
    ((${#failed_stages[@]} == 0)) || die "failed: ${failed_stages[*]}"
}
