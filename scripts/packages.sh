# The system's packages, by their names in Debian 12 and Ubuntu 24.04. "a|b" installs a unless
# either is there.

tool_packages=(ca-certificates cmake gcc ninja-build "pkgconf|pkg-config")
engine_packages=(
    libc6-dev
    "libcurl4-openssl-dev|libcurl4-gnutls-dev"
    libexif-dev
    libjansson-dev
    libjpeg-dev
    liblua5.4-dev
    libpcre2-dev
    libpng-dev
    libssl-dev
    libutf8proc-dev
    libvulkan-dev libshaderc1 glslc
    libwebp-dev
    libxxhash-dev
    libzip-dev
    zlib1g-dev
)
program_packages=(
    libcmocka-dev
    libmicrohttpd-dev
    libnats-dev
    libsqlite3-dev
)
build_packages=("${tool_packages[@]}" "${engine_packages[@]}" "${program_packages[@]}")
deb_packages=(dpkg-dev file)
python_packages=(python3 python3-venv)
long_packages=("${deb_packages[@]}" debootstrap gcc-aarch64-linux-gnu git mesa-vulkan-drivers
    mmdebstrap qemu-user)
test_packages=(clang-19 fish groff-base zsh unzip)
# Ubuntu has Chromium only as a snap, so there the tests of the page skip unless it is installed.
if [[ -e /etc/dpkg/origins/debian && ! -e /etc/dpkg/origins/ubuntu ]]; then
    test_packages+=(chromium)
fi
# Each release of clang-format lays code out a little differently; both systems have this one.
clang_version=14
lint_packages=("clang-format-$clang_version" "clang-tidy-$clang_version"
    shellcheck)
fetch_packages=(ca-certificates python3-pip unzip)

is_installed() {
    local names
    IFS='|' read -ra names <<<"$1"
    [[ $(dpkg-query --show --showformat='<${db:Status-Status}>' "${names[@]}" 2>/dev/null) == *'<installed>'* ]]
}

uses_apt() { [[ ${LAMNA_APT-} != no ]] && have apt-get && have dpkg-query; }

# Without apt this does nothing: the packages may well be there under other names.
install_packages() {
    uses_apt || return 0
    local package missing=() as_root=()
    for package; do is_installed "$package" || missing+=("${package%%|*}"); done
    ((${#missing[@]})) || return 0

    local remedy="as root, run: apt-get install ${missing[*]} (or set LAMNA_APT=no to go without)"
    say "installing ${missing[*]}"
    if ((EUID != 0)); then
        { have sudo && sudo true; } || die "cannot become root with sudo; $remedy"
        as_root=(sudo)
    fi
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600)
    # One broken source fails the update, though the others may hold all that is wanted.
    quietly "${apt[@]}" update || true
    quietly "${apt[@]}" install --yes --no-install-recommends --no-remove "${missing[@]}" ||
        die "the packages did not install; $remedy"
}

# die_without MESSAGE PACKAGE...: also names the packages, where they were left to the user.
die_without() {
    uses_apt && die "$1"
    local names=("${@:2}")
    die "$1. Packages are installed only through apt; install this system's equivalents of: ${names[*]%%|*}"
}
