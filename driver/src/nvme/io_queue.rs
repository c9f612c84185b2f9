//! The I/O path: submit, commit, reap.

use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Instant;

use super::buffers::Buffers;
use super::queue_pair::{QueuePair, Role};
use super::transfer::Transfer;
use super::{Error, IoError, Namespace, NamespaceStatistics, QueueOptions, Statistics};
use crate::dma::Policy;
use crate::spec::command::{Command, io};
use crate::spec::{Lba, Nsid, PAGE};

/// Calls of `reap` between two looks at the clock.
const REAPS_PER_WATCH: u32 = 1024;

/// What an I/O does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// From the drive into the buffer.
    Read,
    /// From the buffer to the drive.
    Write,
    /// A write that is durable once it completes (Force Unit Access).
    DurableWrite,
    /// Deallocates a range. It has no buffer.
    Trim,
    /// Makes completed writes durable. It has no range and no buffer.
    Flush,
}

/// One I/O.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Io {
    /// What it does.
    pub operation: Operation,
    /// Which of the queue's namespaces, counting from 0 in the order given.
    pub namespace: usize,
    /// Where on it, in bytes.
    pub offset: u64,
    /// How many bytes.
    pub len: usize,
    /// Where in the queue's buffer.
    pub buffer_offset: usize,
}

/// One namespace, with all that the I/O path needs of it.
pub(super) struct Target {
    pub(super) nsid: Nsid,
    pub(super) block_shift: u32,
    pub(super) block_mask: u64,
    pub(super) pair: usize,
    pub(super) ios: u64,
    pub(super) extra_commands: u64,
}

/// One thread's I/O: a buffer, and a polled queue pair on each drive of its namespaces.
///
/// Under the `static` policy, submitting and reaping allocate nothing, take no lock, make no
/// system call and read no register. Dropping the queue cancels the I/O in flight, and frees the
/// buffer only once the drives have let go of it.
pub struct IoQueue {
    pub(super) targets: Box<[Target]>,
    /// Dropped before the buffers, since that is what stops the drives from using them.
    pub(super) pairs: Box<[QueuePair]>,
    pub(super) buffers: Buffers,
    /// By tag.
    pub(super) transfers: Box<[Option<Transfer>]>,
    pub(super) options: QueueOptions,
    /// An I/O that ends within this many bytes of its page's start is one plain command. 0 under
    /// a policy, which so costs `static` nothing.
    plain_limit: usize,
    /// The pair to poll first, so that a busy drive cannot starve the others.
    next_pair: usize,
    reaps_until_watch: u32,
}

impl IoQueue {
    /// Opens a queue on `namespaces`, whose controllers were attached together.
    pub fn open(namespaces: &[Namespace], options: &QueueOptions) -> Result<Self, Error> {
        let first = namespaces.first().ok_or(Error::Misuse("it has no namespace"))?.controller();
        let space = &first.core.space;
        if namespaces.iter().any(|other| !Arc::ptr_eq(&other.controller().core.space, space)) {
            return Err(Error::Misuse("its drives were not attached together"));
        }
        options.check(space.mode())?;
        let buffers = Buffers::new(space, options)?;

        let (mut pairs, mut targets) = (Vec::<QueuePair>::new(), Vec::new());
        for namespace in namespaces {
            let controller = namespace.controller();
            let is_its = |pair: &QueuePair| Arc::ptr_eq(&pair.controller.core, &controller.core);
            let pair = pairs.iter().position(is_its).unwrap_or(pairs.len());
            if pair == pairs.len() {
                pairs.push(QueuePair::create(controller, options)?);
            }
            targets.push(Target {
                nsid: namespace.nsid(),
                block_shift: namespace.block_size().trailing_zeros(),
                block_mask: namespace.block_size() - 1,
                pair,
                ios: 0,
                extra_commands: 0,
            });
        }
        Ok(Self {
            targets: targets.into(),
            pairs: pairs.into(),
            buffers,
            transfers: (0..options.depth).map(|_| None).collect(),
            options: *options,
            plain_limit: if options.protection.policy == Policy::Static { PAGE } else { 0 },
            next_pair: 0,
            reaps_until_watch: REAPS_PER_WATCH,
        })
    }

    /// The buffer's first byte, which starts a page and is valid as long as the queue. The drive
    /// may change the part that a read in flight names, so make no reference to that.
    pub fn buffer(&self) -> NonNull<u8> {
        self.buffers.start()
    }

    /// Copies `data` into the buffer at `offset`.
    ///
    /// # Panics
    /// If that reaches beyond the buffer.
    pub fn copy_to_buffer(&mut self, offset: usize, data: &[u8]) {
        // SAFETY: the range is checked, and no reference into the buffer is ever handed out.
        unsafe { self.checked(offset, data.len()).copy_from(data.as_ptr(), data.len()) };
    }

    /// Fills `data` from the buffer at `offset`. Where a read is in flight, it gets old or new bytes.
    ///
    /// # Panics
    /// If that reaches beyond the buffer.
    pub fn copy_from_buffer(&self, offset: usize, data: &mut [u8]) {
        // SAFETY: the range is checked, and any bytes are valid.
        unsafe { self.checked(offset, data.len()).copy_to(data.as_mut_ptr(), data.len()) };
    }

    fn checked(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(
            offset.checked_add(len).is_some_and(|end| end <= self.buffers.len),
            "beyond the buffer"
        );
        self.buffer().as_ptr().wrapping_add(offset)
    }

    /// Queues `io` for the next [`commit`](Self::commit). `tag` is below the depth, and is the
    /// caller's again once [`reap`](Self::reap) has returned it. After an error nothing is queued.
    #[inline]
    pub fn submit(&mut self, tag: usize, io: Io) -> Result<(), IoError> {
        if self.post_plain(tag, &io).is_some() { Ok(()) } else { self.begin_transfer(tag, io) }
    }

    /// The usual case: a read or write within one page. Whatever is not that, invalid I/O
    /// included, is left to `begin_transfer`.
    #[inline]
    fn post_plain(&mut self, tag: usize, io: &Io) -> Option<()> {
        let opcode = match io.operation {
            Operation::Read => io::READ,
            Operation::Write => io::WRITE,
            _ => return None,
        };
        let target = self.targets.get_mut(io.namespace)?;
        let pair = self.pairs.get_mut(target.pair)?;
        let is_plain = io.len.wrapping_sub(1)
            < self.plain_limit.saturating_sub(io.buffer_offset % PAGE)
            && io.buffer_offset < self.buffers.len
            && io.buffer_offset.is_multiple_of(4)
            && (io.offset | io.len as u64) & target.block_mask == 0
            && tag < self.transfers.len()
            && pair.is_idle(tag);
        is_plain.then(|| {
            let (first, blocks) =
                (Lba(io.offset >> target.block_shift), io.len as u64 >> target.block_shift);
            let prp = [self.buffers.addresses.iova(io.buffer_offset).0, 0];
            pair.post(tag, Role::Whole, Command::transfer(opcode, target.nsid, first, blocks, prp));
            target.ios += 1;
        })
    }

    /// Hands what was submitted to the drives, with one doorbell for each that has news.
    #[inline]
    pub fn commit(&mut self) {
        self.pairs.iter_mut().for_each(QueuePair::commit);
    }

    /// Calls `done` with the tag and fate of up to `most` I/Os that have ended, and returns how
    /// many. It never waits. Deadlines are kept only while it is being called.
    #[inline]
    pub fn reap(&mut self, most: usize, mut done: impl FnMut(usize, Result<(), IoError>)) -> usize {
        let mut left = most;
        for _ in 0..self.pairs.len() {
            let pair = self.next_pair;
            self.next_pair = if pair + 1 == self.pairs.len() { 0 } else { pair + 1 };
            while left > 0
                && let Some((slot, role, verdict)) = self.pairs[pair].complete()
            {
                if role == Role::Whole && verdict.is_success() {
                    done(slot, Ok(()));
                    left -= 1;
                } else {
                    let outcome =
                        if verdict.is_success() { Ok(()) } else { Err(verdict.status().into()) };
                    left -= self.end_command(pair, slot, role, outcome, &mut done);
                }
            }
            if left == 0 {
                break;
            }
        }
        self.reaps_until_watch -= 1;
        if self.reaps_until_watch == 0 {
            left -= self.watch(left, &mut done);
        }
        most - left
    }

    /// Returns how many I/Os that ended: one or none.
    #[inline]
    fn end_command(
        &mut self,
        pair: usize,
        slot: usize,
        role: Role,
        outcome: Result<(), IoError>,
        done: &mut impl FnMut(usize, Result<(), IoError>),
    ) -> usize {
        let ended = if role == Role::Whole {
            Some((slot, outcome))
        } else {
            self.end_piece(pair, slot, outcome)
        };
        ended.map_or(0, |(tag, outcome)| {
            done(tag, outcome);
            1
        })
    }

    /// Keeps the deadlines, and fails up to `most` I/Os on controllers that have been stopped.
    #[cold]
    fn watch(&mut self, most: usize, done: &mut impl FnMut(usize, Result<(), IoError>)) -> usize {
        self.reaps_until_watch = REAPS_PER_WATCH;
        let (now, mut ended) = (Instant::now(), 0);
        for pair in 0..self.pairs.len() {
            let Some(failure) = self.pairs[pair].watch(now) else { continue };
            self.reaps_until_watch = 1;
            // What completed before the end is reaped first, as the success that it was.
            if self.pairs[pair].completions.peek().is_some() {
                continue;
            }
            for slot in 0..self.pairs[pair].slots.len() {
                if ended < most && !self.pairs[pair].is_idle(slot) {
                    let role =
                        std::mem::replace(&mut self.pairs[pair].slots[slot].role, Role::Idle);
                    ended +=
                        self.end_command(pair, slot, role, Err(IoError::Controller(failure)), done);
                }
            }
        }
        ended
    }

    /// Whether nothing is in flight. It looks at every slot, so it is not for the I/O path.
    pub fn is_idle(&self) -> bool {
        self.pairs.iter().all(|pair| pair.slots.iter().all(|slot| slot.role == Role::Idle))
    }

    /// Waits for the I/O in flight, deletes the queue pairs, unmaps the buffer, and reports.
    pub fn close(mut self) -> Result<Statistics, Error> {
        self.commit();
        while !self.is_idle() {
            self.reap(usize::MAX, |_, _| {});
        }
        let Self { targets, pairs, buffers, .. } = self;
        let describe = |(index, target): (usize, &Target)| {
            let is_first = targets[..index].iter().all(|other| other.pair != target.pair);
            NamespaceStatistics {
                ios: target.ios,
                commands: target.ios + target.extra_commands,
                doorbells: if is_first { pairs[target.pair].doorbell_writes() } else { 0 },
                queue_size: pairs[target.pair].shape.entries.into(),
            }
        };
        let namespaces = targets.iter().enumerate().map(describe).collect();
        drop(pairs);
        Ok(Statistics { namespaces, pin_time: buffers.pin_time, mapping: buffers.finish()? })
    }
}
