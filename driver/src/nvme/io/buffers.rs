//! A queue's buffer memory, which is mapped once or by a policy.

use std::ptr::NonNull;
use std::time::{Duration, Instant};

use super::QueueOptions;
use crate::dma::policy::StreamingBuffers;
use crate::dma::views::Dwords;
use crate::dma::{AddressSpace, MappingStatistics, Mode, Region};
use crate::nvme::Error;

pub(super) struct Buffers {
    pub(super) memory: BufferMemory,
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
    pub(super) fn new(space: &AddressSpace, options: &QueueOptions) -> Result<Self, Error> {
        space.check_page_size(options.pages())?;
        let began = Instant::now();
        let memory = match StreamingBuffers::new(space, options.usage(), &options.protection)? {
            Some(buffers) => BufferMemory::Streaming(Box::new(buffers)),
            None => {
                BufferMemory::Static(space.buffers(options.buffer_size.max(1), options.pages())?)
            }
        };
        Ok(Self {
            memory,
            len: options.buffer_size,
            last_offset: options.buffer_size - options.largest_io,
            alignment_mask: options.buffer_alignment - 1,
            pin_time: began.elapsed(),
            is_physical: space.limiting_mode() == Some(Mode::Phys),
        })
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
        match &self.memory {
            BufferMemory::Static(region) => region.dwords(),
            BufferMemory::Streaming(buffers) => buffers.dwords(),
        }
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
