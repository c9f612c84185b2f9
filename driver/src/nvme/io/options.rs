//! What an [`IoQueue`](super::IoQueue) is asked for, and the queue pairs that takes.

use std::time::Duration;

use crate::dma::policy::{BufferUsage, PoolLayout};
use crate::dma::{self, Access, Mode, PageSize, Policy, Protection};
use crate::nvme::{Controller, Error, Namespace};
use crate::setting::{ELEMENT_SIZE, INTERRUPTS, MODE, PI, QUEUE_SIZE, SGL, TRIM_RANGES};
use crate::spec::PiOptions;
use crate::spec::identify::MOST_RANGES;

/// As many SGL or range descriptors as fit a page.
pub(super) const MOST_DESCRIPTORS: usize = 256;
/// With this many entries, few completions need a doorbell even at depth 1.
const SMALLEST_AUTOMATIC_QUEUE: usize = 256;
/// About as many commands beyond the depth are for the children of I/Os that are split.
const MOST_SPARE_COMMANDS: usize = 256;

/// How many entries a queue has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum QueueSize {
    /// Enough for the depth, with room to ring the completion doorbell seldom.
    #[default]
    Automatic,
    /// As many as the controller allows, up to 32768.
    Largest,
    /// This many.
    Entries(usize),
}

/// How a buffer is described by a scatter gather list.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SglOptions {
    /// The most bytes in one descriptor: a multiple of 4, from 512 up. Without a limit, a buffer
    /// that is contiguous for the drive takes one descriptor.
    pub element_size: Option<usize>,
}

/// How to open an [`IoQueue`](super::IoQueue).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueOptions {
    /// The most I/Os in flight. Tags run from 0 to below this.
    pub depth: usize,
    /// The most bytes that one read or write moves.
    pub largest_io: usize,
    /// The bytes of memory in which the tags' buffers lie.
    pub buffer_size: usize,
    /// Every buffer's offset is a multiple of this power of two, which is at least 4. A policy needs
    /// less room if it is larger.
    pub buffer_alignment: usize,
    /// The pages behind the buffer. `None` is this machine's ordinary pages.
    pub page_size: Option<PageSize>,
    /// The directions in which data will move. Policies that keep mappings open no other.
    pub access: Access,
    /// When the buffer is mapped.
    pub protection: Protection,
    /// The size of each drive's queue pair.
    pub queue_size: QueueSize,
    /// A command's deadline.
    pub timeout: Duration,
    /// For the namespaces that have protection information.
    pub pi: PiOptions,
    /// The bytes of each I/O's metadata buffer, where it has one. By default, what it needs.
    pub metadata_size: Option<usize>,
    /// Describe buffers by scatter gather lists, and not by PRPs.
    pub sgl: Option<SglOptions>,
    /// Reads and compares take the data from the medium (Force Unit Access).
    pub durable_reads: bool,
    /// The same for writes, appends, zeroes and verifies.
    pub durable_writes: bool,
    /// [`WriteZeroes`](super::Operation::WriteZeroes) asks the drive to deallocate the blocks.
    pub deallocates_zeroes: bool,
    /// The most ranges in one [trim](super::IoQueue::submit_trim), from 1 to 256.
    pub trim_ranges: usize,
    /// Writes may have a [placement](super::IoQueue::set_placement).
    pub uses_placement: bool,
    /// Appends to one zone go one at a time, as writes do, so that each lands where its offset says.
    pub orders_appends: bool,
    /// Waiting sleeps until an interrupt, and does not spin. It needs an IOMMU.
    pub interrupts: bool,
    /// Each wait that finds no completion reads the clock twice, for [`Statistics::polling`](super::Statistics::polling).
    pub times_polling: bool,
    /// Waiting runs the CPU's pause instruction between polls. That spares a sibling thread, and delays
    /// the sight of a completion. Under QEMU it also takes a lock that an emulated drive needs.
    pub pauses: bool,
}

/// The size of one queue pair.
#[derive(Debug, Clone, Copy)]
pub(super) struct PairSize {
    pub(super) entries: u16,
    /// The most commands in flight: the depth, and spares.
    pub(super) commands: u16,
}

impl QueueOptions {
    /// For `depth` I/Os of up to `largest_io` bytes, each with its own part of the buffer, which is
    /// on ordinary pages and mapped once.
    pub fn new(depth: usize, largest_io: usize) -> Self {
        Self {
            depth,
            largest_io,
            buffer_size: depth.saturating_mul(largest_io),
            buffer_alignment: 4,
            page_size: None,
            access: Access::Both,
            protection: Protection::default(),
            queue_size: QueueSize::Automatic,
            timeout: Duration::from_secs(30),
            pi: PiOptions::default(),
            metadata_size: None,
            sgl: None,
            durable_reads: false,
            durable_writes: false,
            deallocates_zeroes: false,
            trim_ranges: 1,
            uses_placement: false,
            orders_appends: false,
            interrupts: false,
            times_polling: false,
            pauses: false,
        }
    }

    /// Refuses what no drive could do in `mode`, which is `None` for the simulator.
    pub fn check(&self, mode: Option<Mode>) -> Result<(), Error> {
        if self.buffer_alignment < 4 || !self.buffer_alignment.is_power_of_two() {
            return Err(Error::Misuse(
                "the buffers' alignment is no power of two from 4 up".into(),
            ));
        }
        if self.depth == 0 || self.depth.saturating_mul(self.first_stride()) > self.buffer_size {
            return Err(Error::Misuse(
                "the depth is 0, or the memory has no room for each tag".into(),
            ));
        }
        if !(1..=MOST_RANGES).contains(&self.trim_ranges) {
            return Err(Error::Misuse(format!(
                "a trim has 1 to 256 ranges.\nSet {TRIM_RANGES} within that"
            )));
        }
        if self.element_size().is_some_and(|size| size < 512 || !size.is_multiple_of(4)) {
            return Err(Error::Misuse(format!(
                "{ELEMENT_SIZE} must be a multiple of 4, from 512 up"
            )));
        }
        if mode == Some(Mode::Phys) && self.interrupts {
            return Err(Error::Misuse(format!(
                "{INTERRUPTS} come through VFIO, which {MODE}=phys goes without.\n\
                 Use vfio or iommufd, or poll"
            )));
        }
        if mode == Some(Mode::Phys) && !self.pages().is_huge() {
            self.protection.check(mode, &self.usage())?;
            return Err(dma::Error::SmallPhysicalPages.into());
        }
        Ok(self.protection.check(mode, &self.usage())?)
    }

    /// Refuses a depth or queue size that `controller` cannot give.
    fn check_against(&self, controller: &Controller) -> Result<(), Error> {
        self.pair_size(controller, None).map(drop)
    }

    /// Refuses what `namespace` or its drive cannot give.
    pub fn check_on(&self, namespace: &Namespace) -> Result<(), Error> {
        let (controller, format) = (namespace.controller(), namespace.format());
        self.check_against(controller)?;
        if self.sgl.is_some() && !controller.has_sgls() {
            return Err(
                namespace.unfit(format!("the drive takes no scatter gather lists.\nRemove {SGL}"))
            );
        }
        if self.pi.checks_reference_tag && format.pi.is_some_and(|pi| pi.pi_type == 3) {
            return Err(namespace.unfit(format!(
                "has protection information of type 3, whose reference tags cannot be checked.\n\
                 Leave them out of {PI}"
            )));
        }
        self.metadata_size_on(namespace).map(drop)
    }

    pub(super) fn element_size(&self) -> Option<usize> {
        self.sgl?.element_size
    }

    /// The most ranges or SGL descriptors that one command points to.
    pub(super) fn descriptors(&self) -> usize {
        // One more is for the seam between two runs of memory.
        let elements = |size| self.largest_io.div_ceil(size) + 1;
        let elements = self.sgl.map_or(0, |_| self.element_size().map_or(2, elements));
        self.trim_ranges.max(elements).min(MOST_DESCRIPTORS)
    }

    /// The bytes of buffer that must be pinned at once.
    pub fn pinned_bytes(&self) -> u64 {
        let usage = self.usage();
        let whole = (usage.pages as u64).saturating_mul(self.pages().bytes() as u64);
        match self.protection.policy {
            Policy::Static => whole,
            Policy::Strict | Policy::Deferred | Policy::Async => usage.bytes_in_flight(),
            Policy::Copy => PoolLayout::new(&self.usage_of_slots(), self.pages()).bytes() as u64,
            _ => usage.bytes_in_flight().min(whole),
        }
    }

    pub(super) fn pages(&self) -> PageSize {
        self.page_size.unwrap_or_else(PageSize::base)
    }

    /// The distance between the tags' buffers until they are moved.
    pub(super) fn first_stride(&self) -> usize {
        self.largest_io.div_ceil(self.buffer_alignment).saturating_mul(self.buffer_alignment)
    }

    pub(super) fn usage(&self) -> BufferUsage {
        let page = self.pages().bytes();
        let alignment = self.buffer_alignment.clamp(1, page);
        // A buffer that is no longer than its alignment stays within it.
        let furthest_start = if self.largest_io <= alignment { 0 } else { page - alignment };
        let pages = self.buffer_size.div_ceil(page).max(1);
        BufferUsage {
            page_size: self.pages(),
            pages,
            depth: self.depth,
            pages_per_io: furthest_start
                .saturating_add(self.largest_io)
                .div_ceil(page)
                .clamp(1, pages),
            access: self.access,
        }
    }

    /// The same in ordinary pages, which the slots of `copy` are made of.
    pub(super) fn usage_of_slots(&self) -> BufferUsage {
        Self { page_size: None, ..*self }.usage()
    }

    /// `boundary` is the least of its namespaces'.
    pub(super) fn pair_size(
        &self,
        controller: &Controller,
        boundary: Option<usize>,
    ) -> Result<PairSize, Error> {
        let (drive, depth) = (controller.drive(), self.depth);
        let largest = usize::from(controller.largest_queue());
        let longest_child = controller.largest_transfer().min(boundary.unwrap_or(usize::MAX));
        let extra_children =
            self.largest_io.max(1).div_ceil(longest_child) - usize::from(boundary.is_none());
        let extra_slots = extra_children.min(MOST_SPARE_COMMANDS.div_ceil(depth.max(1)));
        let wanted = depth.saturating_mul(1 + extra_slots);

        let (entries, limit) = match self.queue_size {
            QueueSize::Entries(entries) if entries > largest => {
                return Err(Error::QueueSize { drive, entries, largest });
            }
            QueueSize::Entries(entries) => (entries, QUEUE_SIZE.to_string()),
            QueueSize::Largest => (largest, "its largest".into()),
            QueueSize::Automatic => {
                let least = controller.state.registers.quirks.smallest_fast_queue;
                let entries = wanted.saturating_mul(2).max(SMALLEST_AUTOMATIC_QUEUE).max(least);
                (entries.min(largest), "its largest".into())
            }
        };
        // A full ring has one entry empty (§4.1.2).
        match (u16::try_from(entries), u16::try_from(wanted.min(entries.saturating_sub(1)))) {
            (Ok(entries), Ok(commands)) if usize::from(commands) >= depth => {
                Ok(PairSize { entries, commands })
            }
            _ => Err(Error::Depth { drive, depth, entries, limit }),
        }
    }
}
