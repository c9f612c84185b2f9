# shellcheck shell=bash disable=SC2154 # root and cache come from common.sh
# Builds nvfio and a stock fio for any Linux with glibc 2.28, which is RHEL 8's. Zig is the C
# compiler and linker, since it has the interface of each glibc. Needs packages.sh and fio.sh.

readonly glibc=2.28 zig_packages=(ziglang==0.17.1 cargo-zigbuild==0.24.1)

need_zig() {
    local folder=$cache/zig
    need_packages python3-venv
    [[ -x $folder/bin/pip ]] || python3 -m venv "$folder"
    "$folder/bin/pip" install --quiet --disable-pip-version-check "${zig_packages[@]}" >&2
    PATH=$folder/bin:$PATH
}

# Prints the folder of libaio's source, as the distribution has it.
libaio_source() (
    local tree=$cache/libaio
    if [[ ! -d $tree ]]; then
        scratch=$(mktemp -d)
        trap 'rm -rf "$scratch"' EXIT
        cd "$scratch" || exit
        fetch_source_package libaio '' >&2 ||
            fail "cannot fetch libaio's source with apt. Unpack it yourself, as $tree."
        mkdir tree
        tar -xf archive -C tree --strip-components=1 --no-same-owner
        mv tree "$tree"
    fi
    echo "$tree"
)

# With io_uring and libaio, and no other library. Its configured source stays in FOLDER/fio.build.
build_portable_fio() ( # FOLDER ARCH CC
    local folder=$1 scratch=$1/fio.build
    rm -rf "$scratch"
    mkdir -p "$scratch"
    cp -r "$(fio_source)" "$scratch/fio"
    cp -r "$(libaio_source)/src" "$scratch/libaio"
    cd "$scratch" || exit
    {
        make -C libaio CC="$3" AR='python3 -m ziglang ar' RANLIB=true CFLAGS='-O2 -I.' libaio.a &&
            cd fio && make clean &&
            ./configure --cc="$3" --cpu="$2" --disable-native --extra-cflags="-I$scratch/libaio -L$scratch/libaio -w" &&
            make -j"$(nproc)" LDFLAGS="-rdynamic -s -L$scratch/libaio" fio
    } &>"$folder/fio.log" || fail "cannot build fio: $(tail "$folder/fio.log")"
    grep -q CONFIG_LIBAIO config-host.h || fail "fio did not find libaio. See $scratch/fio/config.log."
    install fio "$folder/fio"
)

# Leaves nvfio, libnvfio.so and fio in FOLDER.
build_portable() { # FOLDER ARCH
    local folder=$1 target=$2-unknown-linux-gnu cc=$1/cc rust=() usr
    need_zig
    mkdir -p "$folder"
    # Zig's header declares gettid, which this glibc lacks, and fio then defines.
    printf '#include <unistd.h>\n#define gettid fio_gettid\n' >"$cc.h"
    cat >"$cc" <<END
#!/bin/sh
exec cargo-zigbuild zig cc -- -target $2-linux-gnu.$glibc -D_GNU_SOURCE -include "\$0.h" "\$@"
END
    chmod +x "$cc"
    if [[ ! -d $(rustc --print target-libdir --target "$target") ]]; then
        [[ $2 == aarch64 ]] || fail "Rust has no library for $target. Run: rustup target add $target"
        usr=$(guest_part rust-arm64)/usr
        rust=("LD_LIBRARY_PATH=$usr/lib:$usr/lib/x86_64-linux-gnu" "RUSTC=$usr/bin/rustc")
    fi
    env "${rust[@]}" cargo zigbuild --manifest-path "$root/Cargo.toml" --release --locked \
        --target "$target.$glibc" --target-dir "$folder/cargo" --config 'profile.release.strip=true' >&2
    cp "$folder/cargo/$target/release/nvfio" "$folder"
    build_portable_fio "$folder" "$2" "$cc"
    make --silent -C "$root/engine" FIO_SRC="$folder/fio.build/fio" CC="$cc" LDLIBS=-lunwind \
        CFLAGS="-O2 -isystem '$folder/fio.build/libaio'" \
        LIBRARY="$folder/cargo/$target/release/libnvfio_engine.a" OUT="$folder/libnvfio.so" >&2
}
