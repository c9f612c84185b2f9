//! `copy`: the devices reach only two pools, which are mapped once, and never the buffers.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use super::mapper::{MapFailure, Mapper, PageMapper};
use super::meter::Uses;
use super::{BufferUsage, MappingStatistics, StreamingBuffers};
use crate::dma::backend::iommu::{IommuDomain, Window, explain_map_failure};
use crate::dma::memory::pages::Memory;
use crate::dma::views::Dwords;
use crate::dma::{Access, AddressSpace, Error, Iova, PageSize};
use crate::spec::PAGE;

/// Each tag has a *slot* in the pool of each direction. The two pools share no page.
pub(crate) struct CopyingBuffers {
    buffers: Memory,
    pools: Mapper,
    layout: PoolLayout,
    /// By tag.
    held: Box<[Option<CopiedIo>]>,
    uses: Uses,
}

#[derive(Clone)]
struct CopiedIo {
    /// In the buffers.
    bytes: Range<usize>,
    /// Where they start in the pools.
    copy: usize,
    access: Access,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct PoolLayout {
    slot: usize,
    /// The bytes of one pool, which are whole pages.
    pool: usize,
    access: Access,
}

impl PoolLayout {
    /// For I/Os whose `usage` is counted in ordinary pages, and pools on pages of `page_size`.
    pub(crate) fn new(usage: &BufferUsage, page_size: PageSize) -> Self {
        let slot = usage.pages_per_io.saturating_mul(usage.page_size.bytes());
        let pages = slot.saturating_mul(usage.depth).div_ceil(page_size.bytes());
        Self { slot, pool: pages.saturating_mul(page_size.bytes()), access: usage.access }
    }

    fn directions(self) -> impl Iterator<Item = Access> {
        [Access::DeviceReads, Access::DeviceWrites]
            .into_iter()
            .filter(move |&it| self.access.allows(it))
    }

    pub(crate) fn bytes(self) -> usize {
        self.pool.saturating_mul(self.directions().count())
    }

    #[inline]
    fn start_of(self, direction: Access) -> usize {
        if self.access == Access::Both && direction == Access::DeviceWrites { self.pool } else { 0 }
    }
}

impl CopyingBuffers {
    pub(crate) fn new(
        space: &AddressSpace,
        iommu: Arc<IommuDomain>,
        usage: &BufferUsage,
        layout: PoolLayout,
    ) -> Result<Self, Error> {
        let (size, shift, ops) = (usage.page_size, usage.page_size.shift(), iommu.ops());
        let buffers = space.populated(usage.pages << shift, size)?;
        let memory = space.populated(layout.bytes(), size)?;
        let pools =
            Mapper::new(Window::new(iommu, ops, layout.bytes() >> shift, size)?, memory, None);
        for direction in layout.directions() {
            let first = layout.start_of(direction) >> shift;
            pools.map(first, first..first + (layout.pool >> shift), direction).map_err(
                |(MapFailure::Full(cause) | MapFailure::Broken(cause))| {
                    explain_map_failure(cause, layout.bytes() as u64)
                },
            )?;
        }
        Ok(Self {
            buffers,
            pools,
            layout,
            held: vec![None; usage.depth].into(),
            uses: Uses::default(),
        })
    }

    /// Some bytes of the buffers, and as many of the pools from `copy` on.
    #[inline]
    fn both(&mut self, bytes: Range<usize>, copy: usize) -> [&mut [u8]; 2] {
        let pools = self.pools.memory().dwords().into_idle().part(copy..copy + bytes.len());
        [self.buffers.dwords().into_idle().part(bytes), pools]
    }
}

impl StreamingBuffers for CopyingBuffers {
    fn start(&self) -> NonNull<u8> {
        self.buffers.start()
    }

    fn dwords(&self) -> Dwords<'_> {
        self.buffers.dwords()
    }

    fn acquire(
        &mut self,
        tag: usize,
        bytes: Range<usize>,
        access: Access,
    ) -> Result<Iova, Box<Error>> {
        // At the same place in its page, so that the command is the one that any policy sends.
        let copy = self.layout.start_of(access) + tag * self.layout.slot + bytes.start % PAGE;
        let [own, shared] = self.both(bytes.clone(), copy);
        match access {
            // A read that the drive cuts short must not find an earlier one's data.
            Access::DeviceWrites => shared.fill(0),
            _ => shared.copy_from_slice(own),
        }
        self.held[tag] = Some(CopiedIo { bytes, copy, access });
        self.uses.add(true, None);
        Ok(self.pools.first_iova() + copy)
    }

    fn update(&mut self, tag: usize, bytes: Range<usize>) {
        let Some(CopiedIo { bytes: held, copy, .. }) = self.held[tag].clone() else { return };
        let [own, shared] = self.both(bytes.clone(), copy + (bytes.start - held.start));
        shared.copy_from_slice(own);
    }

    fn release(&mut self, tag: usize) -> Result<(), Box<Error>> {
        if let Some(CopiedIo { bytes, copy, access: Access::DeviceWrites }) = self.held[tag].take()
        {
            let [own, shared] = self.both(bytes, copy);
            own.copy_from_slice(shared);
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<MappingStatistics, Error> {
        Ok(self.pools.statistics(&self.uses))
    }
}
