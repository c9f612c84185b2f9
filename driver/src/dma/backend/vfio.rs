//! `vfio`: a container with the type1 IOMMU, and the drives' groups in it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use nvfio_util::in_parallel;

use super::iommu::{IommuDomain, IommuOps};
use super::platform::{explain_refusal, pages_per_call};
use crate::dma::memory::pages::PageSource;
use crate::dma::{Error, Mode, PageSize};
use crate::pci::{Function, IommuGroup, PciDevice};
use crate::sys::{DmaMapping, check_access, open_node, vfio};

const CONTAINER: &str = "/dev/vfio/vfio";

struct Container {
    file: File,
    /// The container loses its IOMMU with its last group.
    groups: BTreeMap<IommuGroup, File>,
}

/// The drive's group, if user space can have it.
pub(in crate::dma) fn viable_group(device: &PciDevice) -> Result<IommuGroup, Error> {
    let address = device.address();
    let group = device.iommu_group().ok_or(Error::NoIommu(address))?;
    match group.blockers().pop() {
        None => Ok(group),
        Some((member, driver)) => {
            Err(Error::SharedGroup { address, group: group.number(), member, driver })
        }
    }
}

pub(in crate::dma) fn check(device: &PciDevice) -> Result<(), Error> {
    [&viable_group(device)?.vfio_node(), Path::new(CONTAINER)].into_iter().try_for_each(|node| {
        check_access(node).map_err(Error::opening(node, device.address(), Mode::Vfio))
    })
}

pub(in crate::dma) fn open(devices: &[&PciDevice]) -> Result<(IommuDomain, Vec<Function>), Error> {
    let file =
        open_node(Path::new(CONTAINER)).map_err(Error::doing(format!("open {CONTAINER}")))?;
    let mut container = Container { file, groups: BTreeMap::new() };
    for device in devices {
        container.add_group_of(device)?;
    }
    if let Some(first) = devices.first() {
        vfio::select_type1(&container.file).map_err(explain_refusal(
            first,
            Mode::Vfio,
            "give it VFIO's type1 IOMMU",
        ))?;
    }
    // Opening a device resets it, which takes a tenth of a second or more.
    let functions = in_parallel(devices, |device| {
        let address = device.address();
        vfio::open_device(&container.groups[&viable_group(device)?], &address.to_string())
            .and_then(Function::from_vfio)
            .map_err(explain_refusal(device, Mode::Vfio, "open it through its VFIO group"))
    })?;
    let ranges =
        vfio::iova_ranges(&container.file).map_err(Error::doing("read the IOVA ranges"))?;
    Ok((
        IommuDomain::new(
            Arc::new(container),
            &ranges,
            PageSource::Anonymous,
            pages_per_call(devices),
        ),
        functions,
    ))
}

impl Container {
    fn add_group_of(&mut self, device: &PciDevice) -> Result<(), Error> {
        if let Entry::Vacant(entry) = self.groups.entry(viable_group(device)?) {
            let node = entry.key().vfio_node();
            let group =
                open_node(&node).map_err(Error::opening(&node, device.address(), Mode::Vfio))?;
            vfio::join_container(&group, &self.file).map_err(explain_refusal(
                device,
                Mode::Vfio,
                "add its group to a VFIO container",
            ))?;
            entry.insert(group);
        }
        Ok(())
    }
}

impl IommuOps for Container {
    unsafe fn map(&self, mapping: DmaMapping, _: PageSize) -> io::Result<()> {
        // SAFETY: the caller's promise is the one that is needed.
        unsafe { vfio::map(&self.file, mapping) }
    }

    fn unmap(&self, iova: u64, len: u64) -> io::Result<u64> {
        vfio::unmap(&self.file, iova, len)
    }
}
