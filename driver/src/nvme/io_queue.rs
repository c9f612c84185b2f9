//! The I/O path: submit, commit, reap.

use std::hint;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Instant;

use super::buffers::Buffers;
use super::queue_pair::{QueuePair, Role};
use super::transfer::Transfer;
use super::{
    Completion, Error, Io, IoError, Namespace, NamespaceStatistics, Operation, QueueOptions,
    Statistics,
};
use crate::spec::command::Command;
use crate::spec::{Lba, Nsid};

/// Empty polls between two looks at the clock.
const POLLS_PER_WATCH: u32 = 1024;
/// What a completion that is not plain counts as. There is one at least each lap of a ring, so the
/// deadlines are kept even when no poll comes up empty.
const POLLS_PER_COMPLETION: u32 = 64;

/// One namespace, with all that the I/O path needs of it.
pub(super) struct Target {
    pub(super) nsid: Nsid,
    pub(super) block_shift: u32,
    pub(super) block_mask: u64,
    pub(super) pair: usize,
    pub(super) ios: u64,
    pub(super) extra_commands: u64,
}

impl Target {
    /// Whether `io` is whole blocks, and at most `longest` bytes.
    #[inline(always)]
    pub(super) fn is_plain(&self, io: &Io, longest: usize) -> bool {
        io.len.wrapping_sub(1) < longest && (io.offset | io.len as u64) & self.block_mask == 0
    }

    /// The read or write that moves all of `io`.
    #[inline(always)]
    pub(super) fn command(&self, opcode: u8, io: &Io, prp: [u64; 2]) -> Command {
        let (first, blocks) = (io.offset >> self.block_shift, io.len as u64 >> self.block_shift);
        Command::transfer(opcode, self.nsid, Lba(first), blocks, prp)
    }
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
    /// The pair to poll first. It moves on whenever that has no plain completion, so that a busy
    /// drive cannot starve the others.
    current: usize,
    polls_until_watch: u32,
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
            current: 0,
            polls_until_watch: POLLS_PER_WATCH,
        })
    }

    /// The buffer memory's first byte, which starts a page and is valid as long as the queue. The drive
    /// may change the part that a read in flight names, so make no reference to that.
    pub fn buffer(&self) -> NonNull<u8> {
        self.buffers.start()
    }

    /// Moves `tag`'s buffer to `offset` in that memory, for the I/Os that it is submitted with from
    /// now on. At first the buffers lie one after another, by tag.
    #[inline]
    pub fn place_buffer(&mut self, tag: usize, offset: usize) -> Result<(), IoError> {
        let misplaced = "there is no such tag, or its buffer would be misaligned or out of bounds";
        self.buffers.place(tag, offset).ok_or(IoError::Invalid(misplaced))
    }

    /// Copies `data` into the memory at `offset`.
    ///
    /// # Panics
    /// If that reaches beyond the buffer.
    pub fn copy_to_buffer(&mut self, offset: usize, data: &[u8]) {
        // SAFETY: the range is checked, and no reference into the buffer is ever handed out.
        unsafe { self.checked(offset, data.len()).copy_from(data.as_ptr(), data.len()) };
    }

    /// Fills `data` from the memory at `offset`. Where a read is in flight, it gets old or new bytes.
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
    /// caller's again once its [`Completion`] has been taken. After an error nothing is queued.
    #[inline]
    pub fn submit(&mut self, tag: usize, io: Io) -> Result<(), IoError> {
        if self.submit_plain(tag, io) {
            return Ok(());
        }
        self.submit_any(tag, io.operation, io.namespace, io.offset, io.len)
    }

    /// Takes the I/O in parts, so that the plain path can keep it in registers.
    #[inline(never)]
    fn submit_any(
        &mut self,
        tag: usize,
        operation: Operation,
        namespace: usize,
        offset: u64,
        len: usize,
    ) -> Result<(), IoError> {
        let io = || Io { operation, namespace, offset, len };
        self.submit_gated(tag, io()).unwrap_or_else(|| self.begin_transfer(tag, io()))
    }

    /// The part of [`submit`](Self::submit) that calls nothing, for callers who count instructions.
    /// It takes a valid read or write within one page that is mapped already. For any other I/O it
    /// does nothing and returns false.
    #[inline(always)]
    #[must_use]
    pub fn submit_plain(&mut self, tag: usize, io: Io) -> bool {
        self.post_plain(tag, io).is_some()
    }

    #[inline(always)]
    fn post_plain(&mut self, tag: usize, io: Io) -> Option<()> {
        let opcode = io.operation.plain_opcode()?;
        let place = self.buffers.places.get(tag)?;
        let target = self.targets.get_mut(io.namespace)?;
        // SAFETY: `open` gave each target one of the pairs, and each pair a slot for every place.
        let pair = unsafe {
            let pair = self.pairs.get_unchecked_mut(target.pair);
            hint::assert_unchecked(tag < pair.slots.len());
            pair
        };
        if !target.is_plain(&io, place.plain_len) || !pair.is_idle(tag) {
            return None;
        }
        pair.post(tag, Role::Whole, target.command(opcode, &io, [place.address.0, 0]));
        target.ios += 1;
        Some(())
    }

    /// Hands what was submitted to the drives, with one doorbell for each that has news.
    #[inline]
    pub fn commit(&mut self) {
        match &mut *self.pairs {
            [pair] => pair.commit(),
            pairs => commit_each(pairs),
        }
    }

    /// An I/O that has ended, if there is one. Deadlines are kept only while this or
    /// [`wait`](Self::wait) is being called.
    #[inline]
    pub fn poll(&mut self) -> Option<Completion> {
        self.poll_plain().map(Completion::success).or_else(|| self.poll_all())
    }

    /// The next I/O to end, or `None` if none is in flight. It spins, and it ends: an I/O that
    /// misses its deadline fails.
    #[inline]
    pub fn wait(&mut self) -> Option<Completion> {
        self.poll_plain().map(Completion::success).or_else(|| self.wait_for_any())
    }

    /// The part of [`poll`](Self::poll) that calls nothing: the tag of a plain I/O that succeeded,
    /// if one is next. `None` says nothing, and must be followed by `poll` or `wait`.
    #[inline(always)]
    pub fn poll_plain(&mut self) -> Option<usize> {
        // SAFETY: there is at least one pair, and `poll_all` wraps `current` at their number.
        unsafe { self.pairs.get_unchecked_mut(self.current) }.complete_plain(Role::Whole)
    }

    #[inline(never)]
    fn poll_all(&mut self) -> Option<Completion> {
        if let Some(completion) = self.poll_gated(self.current) {
            return Some(completion);
        }
        if self.polls_until_watch == 0 {
            self.watch();
        }
        self.polls_until_watch -= 1;
        for _ in 0..self.pairs.len() {
            self.current = if self.current + 1 == self.pairs.len() { 0 } else { self.current + 1 };
            if self.pairs[self.current].has_news()
                && let Some(completion) =
                    self.poll_plain().map(Completion::success).or_else(|| self.poll_current())
            {
                return Some(completion);
            }
        }
        None
    }

    fn poll_current(&mut self) -> Option<Completion> {
        self.polls_until_watch = self.polls_until_watch.saturating_sub(POLLS_PER_COMPLETION);
        loop {
            let ended = self.pairs[self.current].complete()?;
            if ended.role != Role::Piece {
                return Some(self.buffers.close(ended.slot, ended.outcome));
            }
            if let Some(completion) = self.end_piece(self.current, ended) {
                return Some(completion);
            }
        }
    }

    #[inline(never)]
    fn wait_for_any(&mut self) -> Option<Completion> {
        // `poll_all` would find it too, but only after the spin has been set up.
        if let Some(completion) = self.poll_gated(self.current) {
            return Some(completion);
        }
        loop {
            let mut polls = self.polls_until_watch;
            // As little as can be between the drive's write and our seeing it.
            match &*self.pairs {
                // At depth 1 a pause would only add to every I/O's latency.
                [pair] if self.options.depth == 1 => {
                    spin(&mut polls, || {}, || pair.completions.peek().is_some());
                }
                [pair] => spin(&mut polls, hint::spin_loop, || pair.completions.peek().is_some()),
                pairs => {
                    spin(&mut polls, hint::spin_loop, || pairs.iter().any(QueuePair::has_news))
                }
            }
            self.polls_until_watch = polls;
            let completion = self.poll_all();
            if completion.is_some() || (polls == 0 && self.is_idle()) {
                return completion;
            }
        }
    }

    #[cold]
    fn watch(&mut self) {
        self.polls_until_watch = POLLS_PER_WATCH;
        let now = Instant::now();
        self.pairs.iter_mut().for_each(|pair| pair.watch(now));
    }

    fn is_idle(&self) -> bool {
        !self.pairs.iter().any(|pair| pair.slots.iter().any(|slot| slot.is_busy()))
    }

    /// Waits for the I/O in flight, deletes the queue pairs, unmaps the buffer, and reports.
    pub fn close(mut self) -> Result<Statistics, Error> {
        self.commit();
        while self.wait().is_some() {}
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

/// Apart, so that a job on one drive does not pay for the loop's registers.
#[inline(never)]
fn commit_each(pairs: &mut [QueuePair]) {
    pairs.iter_mut().for_each(QueuePair::commit);
}

/// Spins until `is_over`, or until `polls` have run out.
#[inline(always)]
fn spin(polls: &mut u32, rest: fn(), is_over: impl Fn() -> bool) {
    while *polls > 0 && !is_over() {
        rest();
        *polls -= 1;
    }
}
