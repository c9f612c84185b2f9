# shellcheck shell=bash disable=SC2154 # root comes from common.sh
# The files of an installation, for scripts/install and scripts/package.

# Lays them out under a new folder that stands for the prefix. NVFIO writes the man pages.
stage() ( # PREFIX [BUILT [NVFIO]]
    local prefix=$1 built=${2:-$root/target/release}
    [[ -x $built/nvfio && -f $built/libnvfio.so ]] || fail "nothing is built. Run scripts/build."
    umask 022
    install -D -t "$prefix/bin" "$built/nvfio"
    install -D -m 644 -t "$prefix/lib" "$built/libnvfio.so"
    install -D -m 644 -t "$prefix/include" "$root/engine/include/nvfio.h"
    install -D -m 644 -t "$prefix/share/nvfio/fio-jobs" "$root"/fio-jobs/*
    install -D -m 644 -t "$prefix/share/doc/nvfio" "$root"/README.md "$root"/LICENSE-*
    cp -r "$root/docs" "$prefix/share/doc/nvfio"
    chmod -R u=rwX,go=rX "$prefix/share/doc"
    "${3:-$built/nvfio}" write-manuals "$prefix/share"
)
