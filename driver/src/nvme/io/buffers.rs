//! A queue's memory, which is mapped once or by a policy, and the tags' buffers in it.

use std::ops::Range;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use super::QueueOptions;
use super::metadata::MetadataArea;
use super::prp::{PrpLists, Prps};
use super::slots::{Slot, SlotState};
use crate::dma::policy::{StreamingBuffers, streaming_buffers};
use crate::dma::views::{Dwords, IdleBytes};
use crate::dma::{self, Access, AddressSpace, Iova, MappingStatistics, Mode, Region};
use crate::nvme::Error;

pub(super) struct Buffers {
    memory: BufferMemory,
    pub(super) metadata: Option<MetadataArea>,
    largest_io: usize,
    /// The highest offset at which the largest I/O fits.
    last_offset: usize,
    alignment_mask: usize,
    pub(super) pin_time: Duration,
    is_physical: bool,
}

enum BufferMemory {
    Static(Region),
    Streaming(Box<dyn StreamingBuffers>),
}

impl Buffers {
    pub(super) fn new(
        space: &AddressSpace,
        options: &QueueOptions,
        metadata: Option<MetadataArea>,
    ) -> Result<Self, Error> {
        space.check_page_size(options.pages())?;
        let began = Instant::now();
        let usage = metadata.map_or(options.usage(), |area| area.extend(options.usage()));
        let len = metadata.map_or(options.buffer_size, |area| area.end).max(1);
        let memory =
            match streaming_buffers(space, usage, options.pools(metadata), &options.protection)? {
                Some(buffers) => BufferMemory::Streaming(buffers),
                None => BufferMemory::Static(space.buffers(len, options.pages())?),
            };
        let buffers = Self {
            memory,
            metadata,
            largest_io: options.largest_io,
            last_offset: options.buffer_size - options.largest_io,
            alignment_mask: options.buffer_alignment - 1,
            pin_time: began.elapsed(),
            is_physical: space.limiting_mode() == Some(Mode::Phys),
        };
        // A share of a page may hold what its last user left, which must not reach the medium.
        if let (Some(area), BufferMemory::Static(region)) = (metadata, &buffers.memory) {
            region.dwords().write(area.start, &vec![0; area.end - area.start]);
        }
        Ok(buffers)
    }

    /// `None` under a policy.
    pub(super) fn region(&self) -> Option<&Region> {
        if let BufferMemory::Static(region) = &self.memory { Some(region) } else { None }
    }

    pub(super) fn dwords(&self) -> Dwords<'_> {
        match &self.memory {
            BufferMemory::Static(region) => region.dwords(),
            BufferMemory::Streaming(buffers) => buffers.dwords(),
        }
    }

    #[inline(always)]
    pub(super) fn idle_bytes(&mut self) -> IdleBytes<'_> {
        match &mut self.memory {
            BufferMemory::Static(region) => region.idle_bytes(),
            BufferMemory::Streaming(buffers) => buffers.idle_bytes(),
        }
    }

    pub(super) fn start(&self) -> NonNull<u8> {
        match &self.memory {
            BufferMemory::Static(region) => region.start(),
            BufferMemory::Streaming(buffers) => buffers.start(),
        }
    }

    /// Whether a buffer may start there.
    #[inline(always)]
    pub(super) fn has_room_at(&self, offset: usize) -> bool {
        offset <= self.last_offset && offset & self.alignment_mask == 0
    }

    /// Where the drive finds each byte of the buffer at `offset`, which `prps` describes.
    #[inline(always)]
    pub(super) fn addresses(&self, offset: usize, prps: &Prps) -> impl Fn(usize) -> Iova + Copy {
        let first = Iova(prps.address());
        move |at| match &self.memory {
            BufferMemory::Static(region) => region.iova(at),
            BufferMemory::Streaming(_) => first + (at - offset),
        }
    }

    /// Under `static`, works out the PRPs of a free tag for all its I/Os to come.
    #[inline(always)]
    pub(super) fn describe(&self, tag: usize, slot: &mut Slot, lists: &mut PrpLists) {
        if let BufferMemory::Static(region) = &self.memory {
            lists.describe(tag, &mut slot.prps, slot.offset, self.largest_io, |at| region.iova(at));
        }
    }

    /// Under a policy, maps the first `len` bytes of a tag's buffer, and makes its PRPs describe them.
    #[inline(always)]
    pub(super) fn map(
        &mut self,
        tag: usize,
        slot: &mut Slot,
        len: usize,
        access: Access,
        lists: &mut PrpLists,
    ) -> Result<(), Box<dma::Error>> {
        let BufferMemory::Streaming(buffers) = &mut self.memory else { return Ok(()) };
        let (offset, start) =
            (slot.offset, buffers.acquire(tag, slot.offset..slot.offset + len, access)?);
        lists.describe(tag, &mut slot.prps, offset, len, move |at| start + (at - offset));
        Ok(())
    }

    /// Then gives the address of `len` bytes for its metadata. After an error, neither is mapped.
    #[inline(never)]
    pub(super) fn map_metadata(
        &mut self,
        tag: usize,
        len: usize,
        access: Access,
    ) -> Result<u64, Box<dma::Error>> {
        let area = self.metadata.as_ref().expect("a namespace has metadata");
        let offset = area.offset(tag, access);
        match &mut self.memory {
            BufferMemory::Static(region) => Ok(region.iova(offset).0),
            BufferMemory::Streaming(buffers) => {
                let mapped = buffers.acquire(area.holder(tag), offset..offset + len, access);
                Ok(mapped.inspect_err(|_| drop(buffers.release(tag)))?.0)
            }
        }
    }

    /// Tells a policy that `bytes`, which it has mapped for `holder`, have changed since.
    #[inline(always)]
    pub(super) fn update(&mut self, holder: usize, bytes: Range<usize>) {
        if let BufferMemory::Streaming(buffers) = &mut self.memory {
            buffers.update(holder, bytes);
        }
    }

    /// Frees a tag, and tells a policy that the drive is done with its buffers. `offset` is where
    /// that of its request lay.
    #[inline(always)]
    pub(super) fn release(
        &mut self,
        tag: usize,
        slot: &mut Slot,
        offset: usize,
        lists: &mut PrpLists,
    ) -> Result<(), Box<dma::Error>> {
        slot.occupancy.state = SlotState::Free;
        let BufferMemory::Streaming(buffers) = &mut self.memory else {
            if offset != slot.offset {
                self.describe(tag, slot, lists);
            }
            return Ok(());
        };
        let metadata = self.metadata.as_ref().map_or(Ok(()), |it| buffers.release(it.holder(tag)));
        buffers.release(tag).and(metadata)
    }

    /// Unmaps and frees the memory, which no device may be using.
    pub(super) fn finish(self) -> Result<MappingStatistics, Error> {
        let region = match self.memory {
            BufferMemory::Streaming(buffers) => return Ok(buffers.finish()?),
            BufferMemory::Static(region) => region,
        };
        let (pinned, (maps, map_time)) = (region.pinned_bytes(), region.maps());
        let began = Instant::now();
        let unmaps = u64::from(region.release() && !self.is_physical);
        Ok(MappingStatistics {
            maps,
            unmaps,
            map_time,
            unmap_time: if unmaps == 0 { Duration::ZERO } else { began.elapsed() },
            evictions: 0,
            reuse_rate: 1.0,
            longest_exposure: None,
            mean_exposure: None,
            peak_pinned_bytes: pinned,
            pinned_timeline: vec![(Duration::ZERO, pinned)],
        })
    }
}
