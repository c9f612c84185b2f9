//! `iommufd`: an I/O address space, and the drives' own character devices attached to it.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nvfio_util::in_parallel;

use super::iommu::{IommuDomain, IommuOps};
use super::platform::{explain_refusal, pages_per_call};
use super::vfio::viable_group;
use crate::dma::memory::pages::PageSource;
use crate::dma::{Error, Mode, PageSize};
use crate::pci::{Function, PciDevice};
use crate::sys::{DmaMapping, check_access, iommufd, open_node, vfio};

const IOMMUFD: &str = "/dev/iommu";

struct Ioas {
    file: File,
    id: u32,
}

fn node_of(device: &PciDevice) -> Result<PathBuf, Error> {
    let node = device.vfio_node().filter(|_| Path::new(IOMMUFD).exists());
    node.ok_or(Error::NoIommufd(device.address()))
}

pub(in crate::dma) fn check(device: &PciDevice) -> Result<(), Error> {
    viable_group(device)?;
    [&node_of(device)?, Path::new(IOMMUFD)].into_iter().try_for_each(|node| {
        check_access(node).map_err(Error::opening(node, device.address(), Mode::Iommufd))
    })
}

pub(in crate::dma) fn open(devices: &[&PciDevice]) -> Result<(IommuDomain, Vec<Function>), Error> {
    let file = open_node(Path::new(IOMMUFD)).map_err(Error::doing(format!("open {IOMMUFD}")))?;
    let id =
        iommufd::allocate_ioas(&file).map_err(Error::doing("allocate an I/O address space"))?;
    // Binding a device resets it, which takes a tenth of a second or more.
    let functions = in_parallel(devices, |device| {
        let (address, node) = (device.address(), node_of(device)?);
        let opened = open_node(&node).map_err(Error::opening(&node, address, Mode::Iommufd))?;
        vfio::attach_to_ioas(&opened, &file, id)
            .and_then(|()| Function::from_vfio(opened))
            .map_err(explain_refusal(device, Mode::Iommufd, "attach it to IOMMUFD"))
    })?;
    // Each attached device can narrow the ranges, so they are read last.
    let ranges = iommufd::iova_ranges(&file, id).map_err(Error::doing("read the IOVA ranges"))?;
    Ok((
        IommuDomain::new(
            Arc::new(Ioas { file, id }),
            &ranges,
            PageSource::Anonymous,
            pages_per_call(devices),
        ),
        functions,
    ))
}

impl IommuOps for Ioas {
    unsafe fn map(&self, mapping: DmaMapping, _: PageSize) -> io::Result<()> {
        // SAFETY: the caller's promise is the one that is needed.
        unsafe { iommufd::map(&self.file, self.id, mapping) }
    }

    fn map_file(&self, file: &File, iova: u64, len: u64) -> io::Result<()> {
        iommufd::map_file(&self.file, self.id, file, iova, len)
    }

    fn unmap(&self, iova: u64, len: u64) -> io::Result<u64> {
        iommufd::unmap(&self.file, self.id, iova, len)
    }
}
