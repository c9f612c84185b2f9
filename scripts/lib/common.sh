# shellcheck shell=bash
# What every script starts with: strict mode, the checkout as `root`, the `cache`, and messages.
set -euo pipefail
shopt -s inherit_errexit

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/nvfio
# The scripts and the tests look for what was built in one place.
export CARGO_TARGET_DIR=$root/target
export PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin:$cache/bin:/usr/sbin:/sbin

say() {
    echo "nvfio: $*" >&2
}

fail() {
    say "$@"
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Prints the calling script's opening comment, and exits with the given status.
usage() {
    sed -n '1d; /^#/!q; /shellcheck/d; s/^# \?//p' "$0" >&$(($1 ? 2 : 1))
    exit "$1"
}

no_arguments() {
    case ${1-} in
    '') ;;
    -h | --help) usage 0 ;;
    *) usage 2 ;;
    esac
}

# Prints the folder of one of the guest's parts, which is fetched on first use.
guest_part() {
    "$root/scripts/lib/fetch-guest-part" "$cache" "$1"
}

guest_kernel() {
    guest_part kernel
}

# Runs two commands at once. As a pipeline that carries nothing, so that Ctrl-C ends both.
side_by_side() {
    # shellcheck disable=SC2260
    { "$1" >&3 | "$2"; } 3>&1
}

# Each has long steps that use one CPU.
build_with_guest_kernel() {
    side_by_side guest_kernel "$root/scripts/build" >/dev/null
}

# A field of the workspace's manifest, such as `version`.
workspace_field() {
    sed -n "s/^$1 = \"\(.*\)\"/\1/p" "$root/Cargo.toml"
}

# What `nvfio --version` and run.json say. A source archive has its commit in a file.
commit=$(cat "$root/.commit" 2>/dev/null || git -C "$root" describe --always --dirty --exclude '*' 2>/dev/null) ||
    commit=unknown
[[ ! -f $root/Cargo.toml ]] || NVFIO_VERSION="$(workspace_field version) (commit $commit)"
export NVFIO_VERSION
