//! What a queue is made of, and its buffers.

use std::ptr::NonNull;
use std::sync::Arc;

use super::buffers::{BufferMemory, Buffers};
use super::namespace::OpenNamespace;
use super::pair::QueuePair;
use super::prp::{self, PrpLists};
use super::slots::{MOST_SLOTS, SlotState, Slots};
use super::watchdog::Watchdog;
use super::{Io, NamespaceStatistics, QueueOptions, Statistics};
use crate::nvme::{Error, IoError, Namespace};

/// One thread's I/O: a buffer, and a polled queue pair on each drive of its namespaces.
///
/// Under the `static` policy, submitting and reaping allocate nothing, take no lock, make no
/// system call and read no register. Dropping the queue cancels the I/O in flight, and frees the
/// buffer only once the drives have let go of it.
pub struct IoQueue {
    pub(super) namespaces: Box<[OpenNamespace]>,
    /// Dropped before the buffers and lists, since that is what stops the drives from using them.
    pub(super) pairs: Box<[QueuePair]>,
    pub(super) buffers: Buffers,
    pub(super) lists: PrpLists,
    pub(super) slots: Slots,
    /// By tag, and meaningful while its I/O is a split one.
    pub(super) splits: Box<[Option<Split>]>,
    pub(super) watchdog: Watchdog,
    pub(super) options: QueueOptions,
    /// The pair to poll first. It moves on when that is empty and after each batch of completions,
    /// so that a busy drive cannot starve the others.
    pub(super) current: usize,
    pub(super) polls_until_watch: u32,
}

/// An I/O that takes several commands. It completes once, when its last piece does.
pub(super) struct Split {
    pub(super) io: Io,
    /// The bytes of it that commands were sent for.
    pub(super) sent: usize,
    pub(super) pieces_in_flight: usize,
    /// The first thing that went wrong.
    pub(super) error: Option<IoError>,
}

impl IoQueue {
    /// Opens a queue on `namespaces`, whose controllers were attached together.
    pub fn open(namespaces: &[Namespace], options: &QueueOptions) -> Result<Self, Error> {
        let first = namespaces.first().ok_or(Error::Misuse("it has no namespace"))?.controller();
        let space = &first.state.space;
        if namespaces.iter().any(|other| !Arc::ptr_eq(&other.controller().state.space, space)) {
            return Err(Error::Misuse("its drives were not attached together"));
        }
        options.check(space.mode())?;
        let buffers = Buffers::new(space, options)?;

        let (mut pairs, mut opened) = (Vec::<QueuePair>::new(), Vec::new());
        let (tags, mut slots) = (options.depth, options.depth);
        for namespace in namespaces {
            let controller = namespace.controller();
            let is_its = |pair: &QueuePair| Arc::ptr_eq(&pair.controller.state, &controller.state);
            let index = pairs.iter().position(is_its).unwrap_or(pairs.len());
            if index == pairs.len() {
                let size = options.pair_size(controller)?;
                let mut pair = QueuePair::create(controller, size, options.timeout)?;
                pair.spares = (slots..MOST_SLOTS).take(usize::from(size.commands) - tags).collect();
                slots += pair.spares.len();
                pairs.push(pair);
            }
            opened.push(OpenNamespace::new(namespace, (&pairs, index), options));
        }
        let pieces = pairs.iter().map(|pair| pair.size.largest_transfer);
        let shortest_piece = pieces.fold(prp::LARGEST_TRANSFER, usize::min);
        let lists = PrpLists::new(space, (tags, slots), options.largest_io, shortest_piece)?;
        let mut queue = Self {
            namespaces: opened.into(),
            pairs: pairs.into(),
            buffers,
            slots: Slots::new(tags, slots, |tag| lists.blank(tag)),
            lists,
            splits: (0..tags).map(|_| None).collect(),
            watchdog: Watchdog::new(slots, options.timeout),
            options: *options,
            current: 0,
            polls_until_watch: 0,
        };
        for tag in 0..tags {
            queue.slots[tag].buffer_offset = tag * options.first_stride();
            queue.make_ready(tag);
        }
        Ok(queue)
    }

    /// The buffer memory's first byte, which starts a page and is valid as long as the queue. The drive
    /// may change the part that a read in flight names, so make no reference to that.
    pub fn buffer(&self) -> NonNull<u8> {
        self.buffers.start()
    }

    /// Moves `tag`'s buffer to `offset` in that memory, for the I/Os that it is submitted with from
    /// now on. At first the buffers lie one after another, by tag.
    #[inline(always)]
    pub fn place_buffer(&mut self, tag: usize, offset: usize) -> Result<(), IoError> {
        if tag >= self.options.depth || !self.buffers.has_room_at(offset) {
            let reason = "there is no such tag, or its buffer would be misaligned or out of bounds";
            return Err(IoError::Invalid(reason));
        }
        let slot = &mut self.slots[tag];
        slot.buffer_offset = offset;
        if slot.state == SlotState::Ready {
            self.describe_buffer(tag);
        } else {
            // A command in flight may be reading the list, so that waits for the next I/O.
            slot.free_state = SlotState::Idle;
        }
        Ok(())
    }

    /// Under `static`, works out the PRPs of a free tag for all its I/Os to come.
    pub(super) fn make_ready(&mut self, tag: usize) {
        if let BufferMemory::Static(_) = self.buffers.memory {
            self.describe_buffer(tag);
            (self.slots[tag].state, self.slots[tag].free_state) =
                (SlotState::Ready, SlotState::Ready);
        }
    }

    #[inline(always)]
    fn describe_buffer(&mut self, tag: usize) {
        if let BufferMemory::Static(region) = &self.buffers.memory {
            let (slot, len) = (&mut self.slots[tag], self.options.largest_io);
            self.lists
                .describe((tag, &mut slot.prps), slot.buffer_offset, len, |at| region.iova(at));
        }
    }

    /// Copies `data` into the memory at `offset`.
    ///
    /// # Panics
    /// If that reaches beyond the buffer.
    pub fn copy_to_buffer(&mut self, offset: usize, data: &[u8]) {
        self.buffers.dwords(offset, data.len()).write(offset, data);
    }

    /// Fills `data` from the memory at `offset`. Where a read is in flight, it gets old or new bytes.
    ///
    /// # Panics
    /// If that reaches beyond the buffer.
    pub fn copy_from_buffer(&self, offset: usize, data: &mut [u8]) {
        self.buffers.dwords(offset, data.len()).read(offset, data);
    }

    /// Deletes the queue pairs, unmaps the buffer, and reports.
    pub(super) fn into_statistics(self) -> Result<Statistics, Error> {
        let Self { namespaces, pairs, buffers, .. } = self;
        let describe = |(index, namespace): (usize, &OpenNamespace)| {
            let is_first = namespaces[..index].iter().all(|other| other.pair != namespace.pair);
            NamespaceStatistics {
                ios: namespace.ios,
                commands: namespace.ios + namespace.extra_commands,
                doorbells: if is_first { pairs[namespace.pair].doorbell_writes() } else { 0 },
                queue_size: pairs[namespace.pair].size.entries.into(),
            }
        };
        let namespaces = namespaces.iter().enumerate().map(describe).collect();
        drop(pairs);
        Ok(Statistics { namespaces, pin_time: buffers.pin_time, mapping: buffers.finish()? })
    }
}
