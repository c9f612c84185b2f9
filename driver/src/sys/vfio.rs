//! VFIO's ioctls, from `<linux/vfio.h>`.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd};
use std::ptr;

use vfio_bindings::bindings::vfio::*;
use zerocopy::{FromBytes, IntoBytes};

use super::{DmaMapping, ioctl, request, size_field};

pub(super) const SET_IOMMU: libc::Ioctl = request(VFIO_BASE + 2);
pub(super) const GROUP_SET_CONTAINER: libc::Ioctl = request(VFIO_BASE + 4);
pub(super) const GROUP_GET_DEVICE_FD: libc::Ioctl = request(VFIO_BASE + 6);
pub(super) const DEVICE_GET_REGION_INFO: libc::Ioctl = request(VFIO_BASE + 8);
const DEVICE_GET_IRQ_INFO: libc::Ioctl = request(VFIO_BASE + 9);
const DEVICE_SET_IRQS: libc::Ioctl = request(VFIO_BASE + 10);
pub(super) const DEVICE_RESET: libc::Ioctl = request(VFIO_BASE + 11);
pub(super) const IOMMU_GET_INFO: libc::Ioctl = request(VFIO_BASE + 12);
pub(super) const IOMMU_MAP_DMA: libc::Ioctl = request(VFIO_BASE + 13);
pub(super) const IOMMU_UNMAP_DMA: libc::Ioctl = request(VFIO_BASE + 14);
pub(super) const DEVICE_BIND_IOMMUFD: libc::Ioctl = request(VFIO_BASE + 18);
pub(super) const DEVICE_ATTACH_IOMMUFD_PT: libc::Ioctl = request(VFIO_BASE + 19);

pub(crate) const BAR0_REGION: u32 = VFIO_PCI_BAR0_REGION_INDEX;
pub(crate) const CONFIG_REGION: u32 = VFIO_PCI_CONFIG_REGION_INDEX;

pub(crate) fn join_container(group: &File, container: &File) -> io::Result<()> {
    let container = container.as_raw_fd();
    // SAFETY: the request reads one descriptor.
    unsafe { ioctl(group, GROUP_SET_CONTAINER, &raw const container) }.map(drop)
}

/// Version 2 of type1 refuses to unmap half a mapping, where version 1 would take all of it.
pub(crate) fn select_type1(container: &File) -> io::Result<()> {
    let kind = ptr::without_provenance::<u8>(VFIO_TYPE1v2_IOMMU as usize);
    // SAFETY: the request takes its argument by value.
    unsafe { ioctl(container, SET_IOMMU, kind) }.map(drop)
}

pub(crate) fn open_device(group: &File, name: &str) -> io::Result<File> {
    let name = CString::new(name)?;
    // SAFETY: the request reads a C string, and returns a new descriptor that nobody else has.
    unsafe { Ok(File::from_raw_fd(ioctl(group, GROUP_GET_DEVICE_FD, name.as_ptr())?)) }
}

/// The offset and size of a region within the device's file.
pub(crate) fn region(device: &File, index: u32) -> io::Result<(u64, u64)> {
    let argsz = size_field::<vfio_region_info>();
    let mut info = vfio_region_info { argsz, index, ..Default::default() };
    // SAFETY: the request writes no more than `argsz` bytes.
    unsafe { ioctl(device, DEVICE_GET_REGION_INFO, &raw mut info) }?;
    Ok((info.offset, info.size))
}

pub(crate) fn reset(device: &File) -> io::Result<()> {
    // SAFETY: the request takes no argument.
    unsafe { ioctl(device, DEVICE_RESET, ptr::null::<u8>()) }.map(drop)
}

pub(crate) fn msix_vectors(device: &File) -> io::Result<u16> {
    let (argsz, index) = (size_field::<vfio_irq_info>(), VFIO_PCI_MSIX_IRQ_INDEX);
    let mut info = vfio_irq_info { argsz, index, ..Default::default() };
    // SAFETY: the request writes no more than `argsz` bytes.
    unsafe { ioctl(device, DEVICE_GET_IRQ_INFO, &raw mut info) }?;
    info.count.try_into().map_err(io::Error::other)
}

/// Has an MSI-X vector signal an eventfd, or nothing.
pub(crate) fn route_msix(
    device: &File,
    vector: u16,
    event: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    #[repr(C)]
    struct OneVector(vfio_irq_set, i32);

    let header = vfio_irq_set {
        argsz: size_field::<OneVector>(),
        flags: VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER,
        index: VFIO_PCI_MSIX_IRQ_INDEX,
        start: vector.into(),
        count: 1,
        ..Default::default()
    };
    let set = OneVector(header, event.map_or(-1, |event| event.as_raw_fd()));
    // SAFETY: the request reads the header, and `count` descriptors after it.
    match unsafe { ioctl(device, DEVICE_SET_IRQS, &raw const set) }? {
        0 => Ok(()),
        available => {
            Err(io::Error::other(format!("the kernel has only {available} vectors for it")))
        }
    }
}

/// The IOVAs that the container may use.
pub(crate) fn iova_ranges(container: &File) -> io::Result<Vec<RangeInclusive<u64>>> {
    const ROOM: u32 = 16 << 10;
    let mut info = vec![0u32; ROOM as usize / 4];
    info[0] = ROOM;
    // SAFETY: the request writes no more than `argsz` bytes, which is the first field.
    unsafe { ioctl(container, IOMMU_GET_INFO, info.as_mut_ptr()) }?;
    find_iova_ranges(info.as_bytes()).ok_or_else(|| {
        io::Error::other("the kernel reports no IOVA ranges: use Linux 5.4 or later")
    })
}

/// Walks the chain of capabilities behind a `vfio_iommu_type1_info`.
fn find_iova_ranges(info: &[u8]) -> Option<Vec<RangeInclusive<u64>>> {
    fn field<T: FromBytes>(bytes: &[u8], offset: usize) -> Option<T> {
        Some(T::read_from_prefix(bytes.get(offset..)?).ok()?.0)
    }
    type Capability = vfio_iommu_type1_info_cap_iova_range;

    let mut next: u32 = field(info, offset_of!(vfio_iommu_type1_info, cap_offset))?;
    while next != 0 {
        let capability = info.get(next as usize..)?;
        let id: u16 = field(capability, offset_of!(vfio_info_cap_header, id))?;
        if u32::from(id) == VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE {
            let count: u32 = field(capability, offset_of!(Capability, nr_iovas))?;
            let range = |index| {
                let at = offset_of!(Capability, iova_ranges) + index * size_of::<vfio_iova_range>();
                field(capability, at).map(|[first, last]: [u64; 2]| first..=last)
            };
            return (0..count as usize).map(range).collect();
        }
        next = field(capability, offset_of!(vfio_info_cap_header, next))?;
    }
    None
}

/// # Safety
/// The devices may change the memory until it is unmapped, so it must hold no Rust value.
pub(crate) unsafe fn map(container: &File, mapping: DmaMapping) -> io::Result<()> {
    let map = vfio_iommu_type1_dma_map {
        argsz: size_field::<vfio_iommu_type1_dma_map>(),
        flags: mapping.flags(VFIO_DMA_MAP_FLAG_READ, VFIO_DMA_MAP_FLAG_WRITE),
        vaddr: mapping.host,
        iova: mapping.iova,
        size: mapping.len,
    };
    // SAFETY: the request reads this structure; the caller vouches for the memory.
    unsafe { ioctl(container, IOMMU_MAP_DMA, &raw const map) }.map(drop)
}

/// Unmaps the whole mappings in a range, and returns how many bytes they held.
pub(crate) fn unmap(container: &File, iova: u64, size: u64) -> io::Result<u64> {
    let argsz = size_field::<vfio_iommu_type1_dma_unmap>();
    let mut unmap = vfio_iommu_type1_dma_unmap { argsz, iova, size, ..Default::default() };
    // SAFETY: without flags the request reads and writes this structure only.
    unsafe { ioctl(container, IOMMU_UNMAP_DMA, &raw mut unmap) }?;
    Ok(unmap.size)
}

/// Hands a device's character device to IOMMUFD, and attaches it to an address space there.
pub(crate) fn attach_to_ioas(device: &File, iommufd: &File, ioas: u32) -> io::Result<()> {
    let mut bind = vfio_device_bind_iommufd {
        argsz: size_field::<vfio_device_bind_iommufd>(),
        iommufd: iommufd.as_raw_fd(),
        ..Default::default()
    };
    let mut attach = vfio_device_attach_iommufd_pt {
        argsz: size_field::<vfio_device_attach_iommufd_pt>(),
        pt_id: ioas,
        ..Default::default()
    };
    // SAFETY: each request reads and writes its own structure only.
    unsafe {
        ioctl(device, DEVICE_BIND_IOMMUFD, &raw mut bind)?;
        ioctl(device, DEVICE_ATTACH_IOMMUFD_PT, &raw mut attach).map(drop)
    }
}
