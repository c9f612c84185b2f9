//! What a queue is made of, and its buffers.

use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use zerocopy::FromZeros;

use super::buffers::{BufferMemory, Buffers};
use super::metadata::MetadataArea;
use super::order::ZoneOrder;
use super::pair::QueuePair;
use super::pieces::Split;
use super::prp::{Pieces, PrpLists};
use super::request::Request;
use super::route::{Route, Routes};
use super::slots::{MOST_SLOTS, SlotState, Slots};
use super::watchdog::Watchdog;
use super::{Io, NamespaceStatistics, Operation, QueueOptions, Statistics};
use crate::nvme::{Error, IoError, Namespace};
use crate::slices::Cycle;
use crate::spec::command::Command;
use crate::sys::event::Event;

/// One thread's I/O: a buffer, and a queue pair on each drive of its namespaces.
///
/// Under the `static` policy, submitting and reaping allocate nothing, take no lock, read no
/// register and, without interrupts, make no system call. Dropping the queue cancels the I/O in flight, and frees the
/// buffer only once the drives have let go of it.
pub struct IoQueue {
    /// By namespace.
    pub(super) routes: Box<[Routes]>,
    /// Dropped before the buffers and lists, since that is what stops the drives from using them.
    /// The current one is polled first. Its turn ends when it is empty and after each batch of
    /// completions, so that a busy drive cannot starve the others.
    pub(super) pairs: Cycle<QueuePair>,
    pub(super) buffers: Buffers,
    pub(super) lists: PrpLists,
    pub(super) slots: Slots,
    /// As many as every pair has room for.
    pub(super) slots_per_tag: usize,
    /// By tag, and meaningful while its slot's PRPs do not describe its buffer.
    pub(super) buffer_offsets: Box<[usize]>,
    /// By tag, and meaningful while its I/O is a split one.
    pub(super) splits: Box<[Split]>,
    pub(super) watchdog: Watchdog,
    pub(super) options: QueueOptions,
    pub(super) polls_until_watch: u32,
    /// What the pairs' interrupts signal, and how many have come.
    pub(super) interrupts: Option<(Arc<Event>, u64)>,
    /// Otherwise no tag is ever `Ready`, and all I/O takes the general path, which the rest is for.
    pub(super) is_plain: bool,
    pub(super) namespaces: Box<[Namespace]>,
    /// By tag.
    pub(super) requests: Box<[Request]>,
    /// By slot, its last command.
    pub(super) sent: Box<[Command]>,
    pub(super) order: ZoneOrder,
    /// Room for one block and its metadata.
    pub(super) block: Box<[u8]>,
}

impl IoQueue {
    /// Opens a queue on `namespaces`, whose controllers were attached together.
    pub fn open(namespaces: &[Namespace], options: &QueueOptions) -> Result<Self, Error> {
        let first = namespaces.first().ok_or(Error::Misuse("it has no namespace"))?.controller();
        let space = &first.state.space;
        if namespaces.iter().any(|other| !Arc::ptr_eq(&other.controller().state.space, space)) {
            return Err(Error::Misuse("its drives were not attached together"));
        }
        options.check(space.limiting_mode())?;
        namespaces.iter().try_for_each(|namespace| options.check_on(namespace))?;
        let buffers = Buffers::new(space, options, MetadataArea::new(namespaces, options)?)?;
        let event = options.interrupts.then(|| Event::new().map(Arc::new)).transpose();
        let event = event.map_err(|cause| Error::Interrupts { drive: first.drive(), cause })?;

        let is_plain = options.is_plain_on(namespaces);
        let boundary = |it: &Namespace| usize::try_from(it.boundary()? * it.block_size()).ok();
        let boundary = namespaces.iter().filter_map(boundary).min();
        let (mut pairs, mut routes) = (Vec::<QueuePair>::new(), Vec::new());
        for namespace in namespaces {
            let controller = namespace.controller();
            let is_its = |pair: &QueuePair| Arc::ptr_eq(&pair.controller.state, &controller.state);
            let index = pairs.iter().position(is_its).unwrap_or(pairs.len());
            if index == pairs.len() {
                let size = options.pair_size(controller, boundary)?;
                let index =
                    index.try_into().map_err(|_| Error::Misuse("it has too many drives"))?;
                pairs.push(QueuePair::create(controller, index, size, event.as_ref())?);
            }
            routes.push(Route::all_to(namespace, &pairs[index], options));
        }
        let tags = options.depth;
        let commands = pairs.iter().map(|pair| usize::from(pair.size.commands));
        let slots_per_tag = commands.fold(MOST_SLOTS, usize::min) / tags;
        let slots = tags * slots_per_tag;
        let transfers = pairs.iter().map(|pair| pair.size.largest_transfer);
        let pieces = match boundary {
            None if is_plain => Pieces::Aligned { shortest: transfers.min().unwrap_or(0) },
            _ => Pieces::Anywhere { longest: transfers.max().unwrap_or(0) },
        };
        let lists =
            PrpLists::new(space, (tags, slots), options.largest_io, pieces, options.descriptors())?;
        let block = |it: &Namespace| it.format().data_size + it.format().metadata_size;
        let io = Io { operation: Operation::Flush, namespace: 0, offset: 0, len: 0 };
        let mut queue = Self {
            routes: routes.into(),
            pairs: Cycle::new(pairs.into()),
            buffers,
            slots: Slots::new(tags, slots, |tag| lists.blank(tag)),
            lists,
            buffer_offsets: (0..tags).map(|tag| tag * options.first_stride()).collect(),
            splits: vec![Split::unused(io); tags].into(),
            slots_per_tag,
            watchdog: Watchdog::new(slots, options.timeout),
            options: *options,
            polls_until_watch: 0,
            interrupts: event.map(|event| (event, 0)),
            is_plain,
            namespaces: namespaces.into(),
            requests: (0..tags).map(|_| Request::unused(io, options.trim_ranges)).collect(),
            sent: vec![Command::new_zeroed(); slots].into(),
            order: ZoneOrder::new(tags),
            block: vec![0; namespaces.iter().map(block).max().unwrap_or(0)].into(),
        };
        if is_plain {
            (0..tags).for_each(|tag| queue.make_ready(tag));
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
        let reason = "there is no such tag, or its buffer would be misaligned or out of bounds";
        match self.slots.get_mut(tag).filter(|_| self.buffers.has_room_at(offset)) {
            Some(slot) if slot.state() == SlotState::Ready => self.describe_buffer(tag, offset),
            Some(slot) if tag < self.buffer_offsets.len() => {
                // A command in flight may be reading the list, so that waits for the next I/O.
                (self.buffer_offsets[tag], slot.free_state) = (offset, SlotState::Idle);
            }
            _ => return Err(IoError::Invalid(reason)),
        }
        Ok(())
    }

    /// Under `static`, works out the PRPs of a free tag for all its I/Os to come.
    pub(super) fn make_ready(&mut self, tag: usize) {
        if let BufferMemory::Static(_) = self.buffers.memory {
            self.describe_buffer(tag, self.buffer_offsets[tag]);
            self.slots[tag].free_state = SlotState::Ready;
            self.slots[tag].free();
        }
    }

    #[inline(always)]
    fn describe_buffer(&mut self, tag: usize, offset: usize) {
        if let BufferMemory::Static(region) = &self.buffers.memory {
            let (prps, len) = (&mut self.slots[tag].prps, self.options.largest_io);
            self.lists.describe((tag, prps), offset, len, |at| region.iova(at));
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

    /// Hands the command in `slot` to its drive.
    pub(super) fn commit_on_pair_of(&mut self, slot: usize) {
        self.pairs[usize::from(self.slots[slot].occupancy.pair)].submissions.commit();
    }

    /// Deletes the queue pairs, unmaps the buffer, and reports.
    pub(super) fn into_statistics(self) -> Result<Statistics, Error> {
        let Self { routes, pairs, buffers, interrupts, .. } = self;
        let pair_of = |routes: &Routes| usize::from(routes[0].occupancy.pair);
        let describe = |(index, own): (usize, &Routes)| {
            let is_first = routes[..index].iter().all(|other| pair_of(other) != pair_of(own));
            let (pair, sum) =
                (&pairs[pair_of(own)], |count: fn(&Route) -> u64| own.iter().map(count).sum());
            NamespaceStatistics {
                ios: sum(|route| route.ios),
                commands: sum(|route| route.ios + route.extra_commands),
                retries: sum(|route| route.retries),
                doorbells: if is_first { pair.doorbell_writes() } else { 0 },
                queue_size: pair.size.entries.into(),
            }
        };
        let namespaces = routes.iter().enumerate().map(describe).collect();
        drop(pairs);
        let (pin_time, interrupts) = (
            buffers.pin_time,
            interrupts.map_or(0, |(event, count)| count + event.take(Duration::ZERO)),
        );
        Ok(Statistics { namespaces, pin_time, interrupts, mapping: buffers.finish()? })
    }
}
