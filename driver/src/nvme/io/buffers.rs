//! A queue's buffer memory, which is mapped once or by a policy.

use std::ptr::NonNull;
use std::time::{Duration, Instant};

use super::QueueOptions;
use super::metadata::MetadataArea;
use crate::dma::policy::StreamingBuffers;
use crate::dma::views::Dwords;
use crate::dma::{self, AddressSpace, MappingStatistics, Mode, Region};
use crate::nvme::Error;

pub(super) struct Buffers {
    pub(super) memory: BufferMemory,
    pub(super) metadata: Option<MetadataArea>,
    /// Of the data's part.
    len: usize,
    /// The highest offset at which the largest I/O fits.
    last_offset: usize,
    alignment_mask: usize,
    pub(super) pin_time: Duration,
    is_physical: bool,
}

pub(super) enum BufferMemory {
    Static(Region),
    Streaming(Box<StreamingBuffers>),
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
        let memory = match StreamingBuffers::new(space, usage, &options.protection)? {
            Some(buffers) => BufferMemory::Streaming(Box::new(buffers)),
            None => BufferMemory::Static(space.buffers(len, options.pages())?),
        };
        let buffers = Self {
            memory,
            metadata,
            len: options.buffer_size,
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

    /// Whether a tag's buffer can lie at `offset`.
    #[inline(always)]
    pub(super) fn has_room_at(&self, offset: usize) -> bool {
        offset <= self.last_offset && offset & self.alignment_mask == 0
    }

    pub(super) fn start(&self) -> NonNull<u8> {
        match &self.memory {
            BufferMemory::Static(region) => region.start(),
            BufferMemory::Streaming(buffers) => buffers.start(),
        }
    }

    /// The memory, in which `len` bytes at `offset` must lie.
    pub(super) fn dwords(&self, offset: usize, len: usize) -> Dwords<'_> {
        assert!(offset.checked_add(len).is_some_and(|end| end <= self.len), "beyond the buffer");
        self.all()
    }

    /// The memory, with the metadata.
    pub(super) fn all(&self) -> Dwords<'_> {
        match &self.memory {
            BufferMemory::Static(region) => region.dwords(),
            BufferMemory::Streaming(buffers) => buffers.dwords(),
        }
    }

    /// Tells a policy that the drive is done with the tag's data and metadata.
    pub(super) fn release(&mut self, tag: usize) -> Result<(), Box<dma::Error>> {
        let BufferMemory::Streaming(buffers) = &mut self.memory else { return Ok(()) };
        let metadata = self.metadata.map_or(Ok(()), |area| buffers.release(area.holder(tag)));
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
