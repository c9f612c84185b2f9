//! IOMMUFD's ioctls, from `<linux/iommufd.h>`.
//!
//! Declared here because the crate that has them is Apache-2.0 only, which fio's licence rules
//! out. A test compares them with the kernel's header.

use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::os::fd::AsRawFd;

use super::{DmaMapping, ioctl, request, size_field};

const IOAS_ALLOC: libc::Ioctl = request(0x81);
const IOAS_IOVA_RANGES: libc::Ioctl = request(0x84);
const IOAS_MAP: libc::Ioctl = request(0x85);
const IOAS_UNMAP: libc::Ioctl = request(0x86);

/// From Linux 6.13.
const IOAS_MAP_FILE: libc::Ioctl = request(0x8f);

const MAP_FIXED_IOVA: u32 = 1 << 0;
const MAP_WRITEABLE: u32 = 1 << 1;
const MAP_READABLE: u32 = 1 << 2;

#[repr(C)]
#[derive(Default)]
struct IoasAlloc {
    size: u32,
    flags: u32,
    out_ioas_id: u32,
}

#[repr(C)]
#[derive(Default, Clone, Copy)]
struct IovaRange {
    start: u64,
    last: u64,
}

#[repr(C)]
#[derive(Default)]
struct IoasIovaRanges {
    size: u32,
    ioas_id: u32,
    num_iovas: u32,
    __reserved: u32,
    allowed_iovas: u64,
    out_iova_alignment: u64,
}

#[repr(C)]
struct IoasMap {
    size: u32,
    flags: u32,
    ioas_id: u32,
    __reserved: u32,
    user_va: u64,
    length: u64,
    iova: u64,
}

#[repr(C)]
struct IoasMapFile {
    size: u32,
    flags: u32,
    ioas_id: u32,
    fd: i32,
    start: u64,
    length: u64,
    iova: u64,
}

#[repr(C)]
struct IoasUnmap {
    size: u32,
    ioas_id: u32,
    iova: u64,
    length: u64,
}

/// Makes an I/O address space, which lasts as long as `iommufd` is open.
pub(crate) fn allocate_ioas(iommufd: &File) -> io::Result<u32> {
    let mut allocate = IoasAlloc { size: size_field::<IoasAlloc>(), ..Default::default() };
    // SAFETY: the request reads and writes this structure only.
    unsafe { ioctl(iommufd, IOAS_ALLOC, &raw mut allocate) }?;
    Ok(allocate.out_ioas_id)
}

/// The IOVAs that every device attached so far can use.
pub(crate) fn iova_ranges(iommufd: &File, ioas_id: u32) -> io::Result<Vec<RangeInclusive<u64>>> {
    const ROOM: u32 = 1024;
    let mut ranges = vec![IovaRange::default(); ROOM as usize];
    let mut query = IoasIovaRanges {
        size: size_field::<IoasIovaRanges>(),
        ioas_id,
        num_iovas: ROOM,
        allowed_iovas: ranges.as_mut_ptr().expose_provenance() as u64,
        ..Default::default()
    };
    // SAFETY: the request writes this structure, and at most `num_iovas` of `ranges`.
    unsafe { ioctl(iommufd, IOAS_IOVA_RANGES, &raw mut query) }?;
    Ok(ranges.iter().take(query.num_iovas as usize).map(|range| range.start..=range.last).collect())
}

/// # Safety
/// The devices may change the memory until it is unmapped, so it must hold no Rust value.
pub(crate) unsafe fn map(iommufd: &File, ioas_id: u32, mapping: DmaMapping) -> io::Result<()> {
    let mut map = IoasMap {
        size: size_field::<IoasMap>(),
        flags: MAP_FIXED_IOVA | mapping.flags(MAP_READABLE, MAP_WRITEABLE),
        ioas_id,
        __reserved: 0,
        user_va: mapping.host,
        length: mapping.len,
        iova: mapping.iova,
    };
    // SAFETY: the request reads and writes this structure; the caller vouches for the memory.
    unsafe { ioctl(iommufd, IOAS_MAP, &raw mut map) }.map(drop)
}

/// Maps the first `length` bytes of a memfd, for reading and writing.
pub(crate) fn map_file(
    iommufd: &File,
    ioas_id: u32,
    file: &File,
    iova: u64,
    length: u64,
) -> io::Result<()> {
    let (size, flags) =
        (size_field::<IoasMapFile>(), MAP_FIXED_IOVA | MAP_READABLE | MAP_WRITEABLE);
    let mut map =
        IoasMapFile { size, flags, ioas_id, fd: file.as_raw_fd(), start: 0, length, iova };
    // SAFETY: the request reads and writes this structure only.
    unsafe { ioctl(iommufd, IOAS_MAP_FILE, &raw mut map) }.map(drop)
}

/// Unmaps the whole mappings in a range, and returns how many bytes they held.
pub(crate) fn unmap(iommufd: &File, ioas_id: u32, iova: u64, length: u64) -> io::Result<u64> {
    let mut unmap = IoasUnmap { size: size_field::<IoasUnmap>(), ioas_id, iova, length };
    // SAFETY: the request reads and writes this structure only.
    unsafe { ioctl(iommufd, IOAS_UNMAP, &raw mut unmap) }?;
    Ok(unmap.length)
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;
    use std::process::Command;

    use super::super::vfio;
    use super::*;

    /// C assertions that the kernel's structure has our size and our field offsets.
    macro_rules! same_layout {
        ($ours:ty, $theirs:literal, $($field:ident),+) => {
            [
                equal(&format!("sizeof(struct {})", $theirs), size_of::<$ours>()),
                $(equal(
                    &format!("offsetof(struct {}, {})", $theirs, stringify!($field)),
                    offset_of!($ours, $field),
                )),+
            ].concat()
        };
    }

    fn equal(expression: &str, value: impl std::fmt::Display) -> String {
        format!("_Static_assert({expression} == {value}, \"{expression}\");\n")
    }

    #[test]
    fn declarations_match_the_kernels_headers() {
        let source = [
            "#include <stddef.h>\n#include <linux/iommufd.h>\n#include <linux/vfio.h>\n".into(),
            same_layout!(IoasAlloc, "iommu_ioas_alloc", size, flags, out_ioas_id),
            same_layout!(IovaRange, "iommu_iova_range", start, last),
            same_layout!(
                IoasIovaRanges,
                "iommu_ioas_iova_ranges",
                ioas_id,
                num_iovas,
                allowed_iovas
            ),
            same_layout!(IoasMap, "iommu_ioas_map", size, flags, ioas_id, user_va, length, iova),
            same_layout!(IoasUnmap, "iommu_ioas_unmap", size, ioas_id, iova, length),
            equal("IOMMU_IOAS_ALLOC", IOAS_ALLOC),
            equal("IOMMU_IOAS_IOVA_RANGES", IOAS_IOVA_RANGES),
            equal("IOMMU_IOAS_MAP", IOAS_MAP),
            equal("IOMMU_IOAS_UNMAP", IOAS_UNMAP),
            equal("IOMMU_IOAS_MAP_FIXED_IOVA", MAP_FIXED_IOVA),
            equal("IOMMU_IOAS_MAP_WRITEABLE", MAP_WRITEABLE),
            equal("IOMMU_IOAS_MAP_READABLE", MAP_READABLE),
            equal("VFIO_SET_IOMMU", vfio::SET_IOMMU),
            equal("VFIO_GROUP_SET_CONTAINER", vfio::GROUP_SET_CONTAINER),
            equal("VFIO_GROUP_GET_DEVICE_FD", vfio::GROUP_GET_DEVICE_FD),
            equal("VFIO_DEVICE_GET_REGION_INFO", vfio::DEVICE_GET_REGION_INFO),
            equal("VFIO_IOMMU_GET_INFO", vfio::IOMMU_GET_INFO),
            equal("VFIO_IOMMU_MAP_DMA", vfio::IOMMU_MAP_DMA),
            equal("VFIO_IOMMU_UNMAP_DMA", vfio::IOMMU_UNMAP_DMA),
            equal("VFIO_DEVICE_BIND_IOMMUFD", vfio::DEVICE_BIND_IOMMUFD),
            equal("VFIO_DEVICE_ATTACH_IOMMUFD_PT", vfio::DEVICE_ATTACH_IOMMUFD_PT),
        ];
        let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
        std::fs::write(&file, source.concat()).unwrap();
        let mut compiler = Command::new("cc");
        compiler
            .args(["-fsyntax-only", "-D__user=", "-I"])
            .arg(nvfio_testkit::guest_kernel().join("usr/include"))
            .arg(file.path());
        nvfio_testkit::run(&mut compiler).succeeded();
    }
}
