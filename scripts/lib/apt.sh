# shellcheck shell=bash
# Downloads and unpacks Debian's packages without root, and installs nothing.
set -euo pipefail
shopt -s inherit_errexit
export PATH=$PATH:/usr/sbin:/sbin

say() {
    echo "nvfio: $*" >&2
}

fail() {
    say "$@"
    exit 1
}

need_programs() { # PROGRAM:PACKAGE...
    local pair
    for pair; do
        command -v "${pair%:*}" >/dev/null ||
            fail "this needs ${pair%:*}. Install it: sudo apt-get install ${pair#*:}"
    done
}

private_apt() { # get|cache ARGUMENT...
    "apt-$1" -qq -o Dir::State::Lists="$apt_state/lists" -o Dir::Cache="$apt_state/cache" \
        -o APT::Sandbox::User="$(id -un)" -o APT::Update::Post-Invoke= -o Debug::NoLocking=1 \
        -c "$apt_state/options" "${@:2}"
}

# The system's lists may be empty or stale, and only root can refresh them. Child scripts share these.
fetch_package_lists() { # FOLDER [OPTION...]
    [[ -z ${apt_state-} ]] || return 0
    export apt_state=$1
    mkdir -p "$apt_state/lists/partial" "$apt_state/cache/archives/partial"
    printf '%s\n' "${@:2}" >"$apt_state/options"
    private_apt get update >&2 || true # one unreachable repository need not matter
}

# The same for a machine that has nothing installed, with apt's further options.
fetch_lists_for_empty_system() { # FOLDER OPTION...
    apt_state=''
    fetch_package_lists "$@" 'Dir::State::status "/dev/null";' 'APT::Install-Recommends "false";'
}

# Unpacks the packages with all that they need, and that apt does not take to be installed.
unpack_with_dependencies() { # FOLDER PACKAGE...
    private_apt get install --download-only --reinstall --no-install-recommends -y "${@:2}" >&2 ||
        fail "cannot download ${*:2}. Check the network and apt's sources."
    unpack "$1" "$apt_state"/cache/archives/*.deb
    rm "$apt_state"/cache/archives/*.deb
}

# Prints a field of the package that apt would choose, or nothing.
package_field() { # PACKAGE FIELD
    private_apt cache show --no-all-versions "$1" 2>/dev/null | sed -n "s/^$2: //p" || true
}

download() { # PACKAGE...
    private_apt get download "$@" >&2 || fail "cannot download $*. Check the network and apt's sources."
}

# Unpacks with /bin, /lib and /sbin under /usr, as an installed system has them.
unpack() { # FOLDER DEB...
    local name deb
    for name in bin lib sbin; do
        mkdir -p "$1/usr/$name"
        ln -sfn "usr/$name" "$1/$name"
    done
    for deb in "${@:2}"; do
        dpkg-deb --fsys-tarfile "$deb" | tar -x -C "$1" --no-same-owner --keep-directory-symlink
    done
}
