# shellcheck shell=bash disable=SC2154 # cache comes from common.sh
# fio's source, which no package of headers replaces. It is fetched without root, and cached.
# Needs packages.sh.

# The release of $FIO, or of the fio on PATH, such as 3.33.
fio_release() {
    local fio=${FIO:-fio} version
    version=$("$fio" --version) || fail "cannot run $fio. Set FIO to a fio binary."
    [[ $version =~ ^fio-([0-9]+(\.[0-9]+)+)$ ]] ||
        fail "$fio is \"$version\", which is no fio release." \
            "Set FIO_SRC to the tree that it was built from."
    echo "${BASH_REMATCH[1]}"
}

# Leaves the upstream archive of a release, or of any, in the current folder. It comes from apt's
# sources, with the system's suite changed to SUITE. Private lists keep the system's apt as it is.
fetch_source_package() { # PACKAGE RELEASE [SUITE]
    local package=$1 release=$2 suite own_suite list version
    have apt-get && own_suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release) || return
    suite=${3:-$own_suite}
    rm -rf apt
    mkdir -p apt/sources apt/lists/partial
    for list in /etc/apt/sources.list /etc/apt/sources.list.d/*.{list,sources}; do
        [[ -f $list ]] || continue
        sed -E -e '/^deb-src/d; s/^deb\s/deb-src /; s/^Types:.*/Types: deb-src/' \
            -e "s/ $own_suite\b/ $suite/g" "$list" >"apt/sources/${list##*/}"
    done
    local options=(
        -qq -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts="$PWD/apt/sources"
        -o Dir::State::Lists="$PWD/apt/lists" -o Dir::Cache="$PWD/apt"
        -o APT::Sandbox::User="$(id -un)"
    )
    apt-get "${options[@]}" update || true # not every repository has sources
    version=$(apt-cache "${options[@]}" showsrc "$package" |
        sed -n "s/^Version: \(${release//./\\.}${release:+-}.*\)/\1/p" | tail -n 1)
    [[ -n $version ]] && apt-get "${options[@]}" source --tar-only "$package=$version" &&
        rm -f ./*.asc ./*.debian.tar.* && mv "$package"_*.orig.tar.* archive
}

# On Debian, the other suites have other releases.
fetch_fio_from_distribution() {
    local suite
    fetch_source_package fio "$1" && return
    grep -qx ID=debian /etc/os-release || return
    for suite in trixie bookworm sid; do
        fetch_source_package fio "$1" "$suite" && return
    done
    return 1
}

fetch_fio_from_upstream() {
    need_packages curl
    curl --fail --silent --show-error --location --connect-timeout 20 --output archive \
        "https://github.com/axboe/fio/archive/refs/tags/fio-$1.tar.gz"
}

# Not for this CPU alone: a fio built in the tree is to run in the guest too.
configure_fio() {
    local output
    output=$(cd "$1" && { [[ -f config-host.h ]] || ./configure --disable-native; } 2>&1 &&
        make FIO-VERSION-FILE 2>&1) || fail "cannot configure fio's source in $1:"$'\n'"$output"
}

# Makes sure that $cache/fio-RELEASE is a configured tree.
fetch_fio() (
    local release=$1 tree=$cache/fio-$1 scratch=$cache/fio-$1.fetch
    mkdir -p "$cache"
    exec 9>"$tree.lock"
    flock 9
    [[ ! -d $tree ]] || return 0
    rm -rf "$scratch"
    mkdir -p "$scratch/tree"
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch" || exit

    say "fetching the source of fio $release, once"
    fetch_fio_from_distribution "$release" &>apt.log || fetch_fio_from_upstream "$release" ||
        fail "neither the distribution nor fio's repository gave the source of fio $release." \
            "Unpack it yourself, and set FIO_SRC to that folder."
    tar -xf archive -C tree --strip-components=1 --no-same-owner
    configure_fio tree
    mv tree "$tree"
)

# Prints a folder with only a stock fio of that release, built without the engines that need
# large libraries. An emulated guest starts it seven times as fast as Debian's.
lean_fio() (
    local release=$1 folder=$cache/fio-$1-lean
    fetch_fio "$release"
    exec 9>"$folder.lock"
    flock 9
    if [[ ! -x $folder/fio ]]; then
        rm -rf "$folder" "$folder.build"
        cp -r "$cache/fio-$release" "$folder.build"
        cd "$folder.build" || exit
        { make clean && ./configure --disable-{native,rados,rbd,gfapi,http,rdma,pmem} &&
            make -j"$(nproc)" CFLAGS='-O1 -g0' fio; } &>build.log ||
            fail "cannot build fio $release: $(tail build.log)"
        install -D fio "$folder/fio"
        rm -rf "$folder.build"
    fi
    echo "$folder"
)

# Prints the folder of a configured source tree: $FIO_SRC, or the source of fio_release.
fio_source() {
    local release
    if [[ -n ${FIO_SRC-} ]]; then
        [[ -f $FIO_SRC/fio.h ]] || fail "FIO_SRC=$FIO_SRC is not fio's source: it has no fio.h."
        [[ -f $FIO_SRC/config-host.h && -f $FIO_SRC/FIO-VERSION-FILE ]] || configure_fio "$FIO_SRC"
        realpath "$FIO_SRC"
    else
        release=$(fio_release)
        fetch_fio "$release"
        echo "$cache/fio-$release"
    fi
}
