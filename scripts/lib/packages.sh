# shellcheck shell=bash disable=SC2154 # root and cache come from common.sh
# Installs what is missing from Debian's packages. On other systems it lists what to install.

# The newest release that Debian 12's Go can build.
readonly actionlint=github.com/rhysd/actionlint/cmd/actionlint@v1.7.4
readonly guest_packages=(qemu-system-x86 busybox-static kmod xz-utils zstd)

have_header() {
    have gcc && gcc -E -include "$1" -x c /dev/null &>/dev/null
}

have_rust() {
    local wanted found
    wanted=$(workspace_field rust-version)
    found=$(rustc --version 2>/dev/null) && have cargo || return
    found=${found#rustc }
    printf '%s\n' "$wanted" "${found%% *}" | sort --version-sort --check=quiet
}

# Whether what a package brings is here, however it was installed.
provided() {
    case $1 in
    busybox-static) have busybox && [[ -z $(LD_TRACE_LOADED_OBJECTS=1 busybox true) ]] ;;
    ca-certificates) [[ -n $(ls -A /etc/ssl/certs 2>/dev/null) ]] ;;
    cargo-web | rustc-web) have_rust ;;
    chromium) have chromium || have chromium-browser || have google-chrome ;;
    dpkg-dev) have dpkg-shlibdeps ;;
    e2fsprogs) have mkfs.ext4 ;;
    fio) [[ -n ${FIO-}${FIO_SRC-} ]] || have fio ;;
    gcc-aarch64-linux-gnu) have aarch64-linux-gnu-gcc ;;
    golang-go) have actionlint || have go ;;
    libaio-dev) have_header libaio.h ;;
    libc6-dev-arm64-cross) [[ -f /usr/aarch64-linux-gnu/include/stdio.h ]] ;;
    libc6-dev) have_header stdio.h ;;
    nvme-cli) have nvme ;;
    python3) [[ -x /usr/bin/python3 ]] ;;
    python3-venv) python3 -c 'import ensurepip' &>/dev/null ;;
    qemu-system-x86) have qemu-system-x86_64 ;;
    rpm) have rpmbuild ;;
    rust-web-clippy) cargo clippy --version &>/dev/null ;;
    rustfmt-web) cargo fmt --version &>/dev/null ;;
    xz-utils) have xz ;;
    *) have "$1" ;;
    esac
}

need_packages() {
    local package missing=()
    for package; do
        provided "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    local rust_hint=''
    if [[ ${missing[*]} == *-web* ]]; then
        rust_hint="The -web packages are Rust $(workspace_field rust-version) or later with clippy"
        rust_hint+=" and rustfmt, which rustup provides too."
        # rustup's programs would hide Debian's.
        ! have rustup || fail "rustup's toolchain is too old or incomplete." \
            "Run: rustup default stable && rustup update && rustup component add clippy rustfmt"
    fi
    have apt-get ||
        fail "install your distribution's equivalents of these Debian packages, then run this" \
            "again: ${missing[*]}. $rust_hint"
    ((EUID == 0)) || have sudo ||
        fail "have root run: apt-get install ${missing[*]}"

    say "installing missing packages: ${missing[*]}"
    as_root apt-get update -qq >&2 || true # one unreachable repository need not matter
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -q -y --no-install-recommends "${missing[@]}" >&2 ||
        fail "apt could not install: ${missing[*]}. $rust_hint"
    hash -r
}

# Takes any of: build, guest, test.
need_tools_for() {
    local purpose packages=()
    for purpose; do
        case $purpose in
        build) packages+=(gcc libc6-dev make ca-certificates rustc-web cargo-web fio) ;;
        guest) packages+=("${guest_packages[@]}") ;;
        test)
            packages+=(rustfmt-web rust-web-clippy shellcheck golang-go chromium valgrind)
            packages+=(git e2fsprogs dmsetup dpkg-dev libaio-dev)
            ;;
        esac
    done
    need_packages "${packages[@]}"
}

# Debian has no package of it.
need_actionlint() {
    have actionlint && return
    say "building actionlint into $cache/bin"
    GOBIN=$cache/bin go install "$actionlint" ||
        fail "cannot build actionlint. Put one on PATH, and run this again."
}
