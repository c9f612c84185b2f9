//! A window of IOVAs that the guest has left to the host's scanner, with its tracking table.

use std::cell::RefCell;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::errno::Errno;
use nvfio_driver::PageSize;
use nvfio_driver::dma::{Access, Protection};
use nvfio_driver::lending::channel::{PAGES_PER_LEAF, PinRequest, RUN_BYTES, Reply};
use nvfio_driver::lending::{
    BufferUsage, Leaf, Manager, MapFailure, MapResult, Moment, PageMapper, PageTable,
};

use crate::guest_memory::{GuestBytes, GuestMemory};
use crate::pins::{Pins, invalid};

/// However short an age the guest asks for, a scan is followed by a rest of this much, and of four
/// times its own length.
const SHORTEST_REST: Duration = Duration::from_millis(1);

pub(crate) struct TrackedWindow {
    manager: Manager,
    pages: Pages,
    /// When its scan is to go on, or the next is to begin.
    pub(crate) due: Duration,
    scan_began: Option<Duration>,
}

/// The memory behind a window, and what has been done with it.
struct Pages {
    iovas: Range<u64>,
    page_size: u64,
    runs: Vec<GuestBytes>,
    quota: u64,
    pinned: u64,
    counts: Reply,
}

struct PinMapper<'a>(RefCell<(&'a mut Pages, &'a mut Pins)>);

fn cause((MapFailure::Full(cause) | MapFailure::Broken(cause)): MapFailure) -> io::Error {
    cause
}

impl TrackedWindow {
    /// Copies and checks the table's directory, which is never read again. `iovas` are whole pages,
    /// and no more than the guest has.
    pub(crate) fn new(
        iovas: Range<u64>,
        page_size: PageSize,
        access: Access,
        request: &PinRequest,
        memory: &GuestMemory,
        pins: &Pins,
    ) -> io::Result<Self> {
        let count = |number: u64| usize::try_from(number).unwrap_or(usize::MAX);
        let len = iovas.end - iovas.start;
        let pages = count(len) / page_size.bytes();
        let leaf_count = pages.div_ceil(PAGES_PER_LEAF);
        let find = |address, len, alignment| {
            let found = memory.find(address, len, alignment);
            found.ok_or_else(|| invalid("its table names memory that the guest does not have"))
        };
        let directory =
            find(request.address, 8 * (leaf_count as u64 + len.div_ceil(RUN_BYTES)), 8)?;
        let mut addresses = directory.words().iter().map(|word| word.load(Relaxed));
        let leaves = (addresses.by_ref().take(leaf_count))
            .map(|address| find(address, size_of::<Leaf>() as u64, align_of::<Leaf>()))
            .collect::<Result<Vec<_>, _>>()?;
        let runs = addresses.map(|address| find(address, RUN_BYTES, page_size.bytes()));
        let runs = runs.collect::<Result<_, _>>()?;

        let starts = leaves.iter().map(|leaf| leaf.start().cast()).collect();
        // SAFETY: each leaf was found with its size and alignment, and its bytes keep it mapped.
        let table = unsafe { PageTable::shared(starts, Arc::new(leaves)) };
        let (depth, pages_per_io) = (count(request.depth), count(request.pages_per_io).min(pages));
        let mut limits = Protection::default();
        limits.age = Duration::from_nanos(request.age_ns);
        limits.quota = Some(request.quota.min(pins.room()));
        let usage = BufferUsage { page_size, pages, depth, pages_per_io, access };
        let (page_size, quota, counts) =
            (page_size.bytes() as u64, request.quota, Reply::default());
        Ok(Self {
            manager: Manager::new(Arc::new(table), &usage, &limits),
            pages: Pages { iovas, page_size, runs, quota, pinned: 0, counts },
            due: Duration::ZERO,
            scan_began: None,
        })
    }

    pub(crate) fn iovas(&self) -> &Range<u64> {
        &self.pages.iovas
    }

    /// Pins the pages that `iovas` touch, which lie within the window.
    pub(crate) fn pin(
        &mut self,
        pins: &mut Pins,
        iovas: &Range<u64>,
        now: Duration,
    ) -> io::Result<()> {
        let pages = self.pages.number(iovas.start)..self.pages.number(iovas.end - 1) + 1;
        self.manager
            .pin(&PinMapper::new(&mut self.pages, pins), &pages, now)
            .map(drop)
            .map_err(cause)
    }

    /// Unpins something that the guest is not using. False if there is no such thing.
    pub(crate) fn evict(&mut self, pins: &mut Pins, now: Duration) -> io::Result<bool> {
        self.manager.evict(&PinMapper::new(&mut self.pages, pins), now).map_err(cause)
    }

    /// Takes one step of a scan.
    pub(crate) fn scan(&mut self, pins: &mut Pins, now: Duration) -> io::Result<()> {
        let began = *self.scan_began.get_or_insert(now);
        let rest = self.manager.scan(&PinMapper::new(&mut self.pages, pins), now).map_err(cause)?;
        self.scan_began = self.scan_began.filter(|_| rest.is_none());
        let rest = rest.map(|rest| rest.max(SHORTEST_REST).max(4 * now.saturating_sub(began)));
        self.due = now.saturating_add(rest.unwrap_or_default());
        Ok(())
    }

    /// Unpins all of it, and gives its counts.
    pub(crate) fn end(self, pins: &mut Pins) -> io::Result<Reply> {
        let Pages { iovas, counts, .. } = self.pages;
        let unmaps = counts.unmaps + u64::from(pins.unmap(iovas)? > 0);
        Ok(Reply { unmaps, evictions: self.manager.evictions(), ..counts })
    }
}

impl Pages {
    #[expect(clippy::cast_possible_truncation, reason = "it is a page of memory that is mapped")]
    fn number(&self, iova: u64) -> usize {
        ((iova - self.iovas.start) / self.page_size) as usize
    }

    fn offsets(&self, pages: Range<usize>) -> Range<u64> {
        pages.start as u64 * self.page_size..pages.end as u64 * self.page_size
    }

    /// One mapping for each run that they touch, or none.
    fn map(&mut self, pins: &mut Pins, offsets: Range<u64>, access: Access) -> io::Result<()> {
        let (first, pinned) = (self.iovas.start, self.pinned + offsets.end - offsets.start);
        if pinned > self.quota {
            return Err(Errno::EDQUOT.into());
        }
        let mut next = offsets.start;
        while next < offsets.end {
            let (run, offset) = (&self.runs[(next / RUN_BYTES) as usize], next % RUN_BYTES);
            let len = (offsets.end - next).min(RUN_BYTES - offset);
            let bytes = run.part(offset, len).expect("it lies within the run");
            match pins.map(first + next, bytes, self.page_size, access) {
                Ok(calls) => self.counts.maps += calls,
                Err(error) => {
                    return pins.unmap(first + offsets.start..first + next).and(Err(error));
                }
            }
            next += len;
        }
        self.counts.peak_pinned_bytes = self.counts.peak_pinned_bytes.max(pinned);
        self.pinned = pinned;
        Ok(())
    }
}

impl<'a> PinMapper<'a> {
    fn new(pages: &'a mut Pages, pins: &'a mut Pins) -> Self {
        Self(RefCell::new((pages, pins)))
    }
}

/// A tracked page has the same number in the buffer as in the window.
impl PageMapper for PinMapper<'_> {
    fn map(&self, _: usize, range: Range<usize>, access: Access) -> MapResult {
        let (pages, pins) = &mut *self.0.borrow_mut();
        Ok(pages.map(pins, pages.offsets(range), access)?)
    }

    fn unmap(&self, range: Range<usize>, _: usize) -> MapResult<Moment> {
        let (pages, pins) = &mut *self.0.borrow_mut();
        let (first, offsets) = (pages.iovas.start, pages.offsets(range));
        let iovas = first + offsets.start..first + offsets.end;
        pages.pinned -= pins.unmap(iovas).map_err(MapFailure::Broken)?;
        pages.counts.unmaps += 1;
        Ok(Moment::now())
    }
}
