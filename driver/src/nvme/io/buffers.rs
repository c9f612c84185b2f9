//! A queue's memory, which is mapped once or by a policy, and the tags' buffers in it.

use std::ptr::NonNull;
use std::time::{Duration, Instant};

use super::metadata::MetadataArea;
use super::prp::Prps;
use super::slots::SlotState;
use super::{IoQueue, QueueOptions};
use crate::dma::policy::StreamingBuffers;
use crate::dma::views::{Dwords, IdleBytes};
use crate::dma::{self, Access, AddressSpace, Iova, MappingStatistics, Mode, Region};
use crate::nvme::{Error, IoError};

pub(super) struct Buffers {
    memory: BufferMemory,
    pub(super) metadata: Option<MetadataArea>,
    /// The highest offset at which the largest I/O fits.
    last_offset: usize,
    alignment_mask: usize,
    pub(super) pin_time: Duration,
    is_physical: bool,
}

enum BufferMemory {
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

    /// Where the drive finds each byte of the buffer at `offset`, which `prps` describes.
    #[inline(always)]
    pub(super) fn addresses(&self, offset: usize, prps: &Prps) -> impl Fn(usize) -> Iova + Copy {
        let first = Iova(prps.address());
        move |at| match &self.memory {
            BufferMemory::Static(region) => region.iova(at),
            BufferMemory::Streaming(_) => first + (at - offset),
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

impl IoQueue {
    /// The first byte of the memory in which all buffers lie. It starts a page.
    pub fn memory(&self) -> NonNull<u8> {
        match &self.buffers.memory {
            BufferMemory::Static(region) => region.start(),
            BufferMemory::Streaming(buffers) => buffers.start(),
        }
    }

    /// The first byte of `tag`'s buffer, which is valid as long as the queue. The drive changes it
    /// during a read, so make no reference to it then. `None` if there is no such tag.
    pub fn buffer(&self, tag: usize) -> Option<NonNull<u8>> {
        NonNull::new(self.memory().as_ptr().wrapping_add(self.requests.get(tag)?.next_offset))
    }

    /// Moves `tag`'s buffer to `offset` in the [memory](Self::memory), for the I/Os that it is
    /// submitted with from now on. At first the buffers lie one after another, by tag. While a read is
    /// in flight, no other I/O may use its bytes.
    #[inline(always)]
    pub fn place_buffer(&mut self, tag: usize, offset: usize) -> Result<(), IoError> {
        let Buffers { last_offset, alignment_mask, .. } = self.buffers;
        let has_room = offset <= last_offset && offset & alignment_mask == 0;
        let reason = "there is no such tag, or its buffer would be misaligned or out of bounds";
        let request = self.requests.get_mut(tag).filter(|_| has_room);
        request.ok_or(IoError::Invalid(reason))?.next_offset = offset;
        // A command in flight may be reading the tag's list, so that waits for the next I/O.
        match self.slots[tag].state() {
            SlotState::Ready => self.make_ready(tag),
            SlotState::Bare => self.adopt(tag),
            _ => {}
        }
        Ok(())
    }

    /// Copies `data` to the start of `tag`'s buffer.
    ///
    /// # Panics
    /// If there is no such tag, or `data` is longer than the largest I/O.
    pub fn copy_to_buffer(&mut self, tag: usize, data: &[u8]) {
        assert!(data.len() <= self.options.largest_io, "beyond the buffer");
        self.buffers.dwords().write(self.requests[tag].next_offset, data);
    }

    /// Fills `data` from the start of `tag`'s buffer. During a read, it gets old or new bytes.
    ///
    /// # Panics
    /// If there is no such tag, or `data` is longer than the largest I/O.
    pub fn copy_from_buffer(&self, tag: usize, data: &mut [u8]) {
        assert!(data.len() <= self.options.largest_io, "beyond the buffer");
        self.buffers.dwords().read(self.requests[tag].next_offset, data);
    }

    /// Under `static`, works out the PRPs of a free tag for all its I/Os to come.
    #[inline(always)]
    pub(super) fn make_ready(&mut self, tag: usize) {
        if let BufferMemory::Static(region) = &self.buffers.memory {
            let (slot, request) = (&mut self.slots[tag], &mut self.requests[tag]);
            (slot.occupancy.state, request.offset) = (SlotState::Ready, request.next_offset);
            let (len, address) = (self.options.largest_io, |at| region.iova(at));
            self.lists.describe((tag, &mut slot.prps), request.offset, len, address);
        }
    }

    /// Makes the tag's PRPs describe the first `len` bytes of its buffer, which a policy maps.
    #[inline(always)]
    pub(super) fn map_buffer(
        &mut self,
        tag: usize,
        len: usize,
        access: Access,
    ) -> Result<(), Box<dma::Error>> {
        let (slot, request) = (&mut self.slots[tag], &mut self.requests[tag]);
        match &mut self.buffers.memory {
            _ if slot.state() == SlotState::Ready => {}
            BufferMemory::Static(_) => self.make_ready(tag),
            BufferMemory::Streaming(buffers) => {
                let offset = request.next_offset;
                let start = buffers.acquire(tag, offset..offset + len, access)?;
                request.offset = offset;
                let address = move |at| start + (at - offset);
                self.lists.describe((tag, &mut slot.prps), offset, len, address);
            }
        }
        Ok(())
    }

    /// Then finds or maps `len` bytes of its metadata buffer. After an error, neither is mapped.
    #[inline(always)]
    pub(super) fn map_metadata(
        &mut self,
        tag: usize,
        len: usize,
        access: Access,
    ) -> Result<(), Box<dma::Error>> {
        let area = self.buffers.metadata.as_ref().expect("a namespace has metadata");
        let offset = area.offset(tag, access);
        let Iova(address) = match &mut self.buffers.memory {
            BufferMemory::Static(region) => region.iova(offset),
            BufferMemory::Streaming(buffers) => buffers
                .acquire(area.holder(tag), offset..offset + len, access)
                .inspect_err(|_| drop(buffers.release(tag)))?,
        };
        self.requests[tag].mptr = address;
        Ok(())
    }

    /// Frees a tag whose request has ended, and tells a policy that the drive is done with its buffers.
    #[inline(always)]
    pub(super) fn release_buffers(&mut self, tag: usize) -> Result<(), Box<dma::Error>> {
        let (state, request) = (&mut self.slots[tag].occupancy.state, &self.requests[tag]);
        *state = SlotState::Idle;
        let BufferMemory::Streaming(buffers) = &mut self.buffers.memory else {
            if request.offset == request.next_offset {
                *state = SlotState::Ready;
            }
            return Ok(());
        };
        let area = self.buffers.metadata.as_ref();
        let metadata = area.map_or(Ok(()), |area| buffers.release(area.holder(tag)));
        buffers.release(tag).and(metadata)
    }
}
