//! One page, mapped at many IOVAs.

use std::ops::Range;
use std::sync::Arc;

use super::backend::iommu::{IommuDomain, Window, explain_map_failure};
use super::region::MappedMemory;
use super::{Access, Error, Iova, Region};

/// Further addresses of a region's first page, each of which takes an IOTLB entry of its own.
/// The fields' order is the rule: unmap, then free.
pub(crate) struct Aliases {
    window: Window,
    count: usize,
    /// Of the region in its page.
    offset: usize,
    _page: Arc<MappedMemory>,
}

impl Aliases {
    pub(crate) fn map(
        iommu: Arc<IommuDomain>,
        region: &Region,
        count: usize,
    ) -> Result<Self, Error> {
        let (page, offset) = region.place();
        let (memory, ops) = (&page.memory, iommu.ops());
        let window = Window::new(iommu, ops, count, memory.page_size())?;
        for alias in 0..count {
            // SAFETY: `page` holds the memory, and is dropped after the window on every path.
            unsafe { window.map(alias, memory, 0..1, Access::Both) }
                .map_err(|cause| explain_map_failure(cause, window.bytes(count)))?;
        }
        Ok(Self { window, count, offset, _page: Arc::clone(page) })
    }

    /// Where the region starts under one of them.
    pub(crate) fn iova(&self, alias: usize) -> Option<Iova> {
        (alias < self.count).then(|| self.window.iova(alias) + self.offset)
    }

    pub(crate) fn range(&self) -> Range<u64> {
        self.window.iova(0).0..self.window.iova(self.count).0
    }
}
