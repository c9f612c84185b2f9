//! Decides what is pinned: what an I/O asks for and its neighbours, until it is idle or in the way.
//!
//! It keeps its own record, and takes nothing from the table but hints of use. Times count from any
//! fixed moment.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Bound, Range};
use std::sync::Arc;
use std::time::Duration;

use super::idle_limit::IdleLimit;
use super::page_state::{PageState, try_unpin};
use super::page_table::PageTable;
use crate::dma::policy::extents::Extents;
use crate::dma::policy::mapper::{MapFailure, MapResult, PageMapper};
use crate::dma::policy::strategy::runs;
use crate::dma::policy::{BufferUsage, Protection};

/// The largest *block*: neighbours that are pinned ahead, and grow old, together.
const BLOCK_BYTES: usize = 512 << 10;
/// The most extents in one step of a scan, during which an I/O may be waiting.
const EXTENTS_PER_STEP: usize = 32;
/// After an eviction nothing is pinned ahead for this long, or for the idle limit.
const SHORTEST_RESTRAINT: Duration = Duration::from_secs(1);

/// The manager of one tracking table.
pub struct Manager {
    table: Arc<PageTable>,
    extents: Extents<()>,
    /// Their pages. The last is the first to be evicted.
    pinned: BTreeMap<Rank, Range<usize>>,
    serial: u64,
    /// Those that were ever used, by number.
    blocks: HashMap<usize, PinBlock>,
    pages_per_block: usize,
    pages: usize,
    idle_limit: IdleLimit,
    last_eviction: Option<Duration>,
    evictions: u64,
    /// How far the present scan is.
    scanned: Bound<Rank>,
}

/// What was pinned ahead goes first, and then the newest: on a cyclic walk over too many pages, the
/// oldest are the next to be needed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_ahead: bool,
    serial: u64,
}

struct PinBlock {
    last_used: Duration,
    /// The first page of the first I/O that touched it.
    first_buffer: usize,
    /// A second buffer in it or in the block before it was used, so the rest is expected too.
    is_dense: bool,
}

impl Manager {
    /// `table` must cover the pages of `usage`.
    pub fn new(table: Arc<PageTable>, usage: &BufferUsage, limits: &Protection) -> Self {
        // An I/O in flight holds up to two blocks, which must leave the others room.
        let spare = limits.quota.unwrap_or(u64::MAX).saturating_sub(usage.bytes_in_flight());
        let largest = usize::try_from(spare / usage.depth.max(1) as u64 / 2).unwrap_or(usize::MAX);
        let pages = largest.min(BLOCK_BYTES) >> usage.page_size.shift();
        Self {
            table,
            extents: Extents::new(usage),
            pinned: BTreeMap::new(),
            serial: 0,
            blocks: HashMap::new(),
            pages_per_block: 1 << pages.max(1).ilog2(),
            pages: usage.pages,
            idle_limit: IdleLimit::new(limits.age),
            last_eviction: None,
            evictions: 0,
            scanned: Bound::Unbounded,
        }
    }

    /// How often pages that an I/O had asked for were unpinned for want of room.
    pub fn evictions(&self) -> u64 {
        self.evictions
    }

    /// Pins those of an I/O's `pages` that are not. True if there were none.
    pub fn pin(
        &mut self,
        mapper: &impl PageMapper,
        pages: &Range<usize>,
        now: Duration,
    ) -> MapResult<bool> {
        if self.extents.covers(pages) {
            return Ok(true);
        }
        let restraint = self.idle_limit.get().max(SHORTEST_RESTRAINT);
        let has_room = self.last_eviction.is_none_or(|then| now.saturating_sub(then) > restraint);
        let size = self.pages_per_block;
        for number in pages.start / size..pages.end.div_ceil(size) {
            let before = number.checked_sub(1).and_then(|before| self.blocks.get(&before));
            let is_dense = before.is_some_and(|block| block.is_dense);
            let new = PinBlock { last_used: now, first_buffer: pages.start, is_dense };
            let block = self.blocks.entry(number).or_insert(new);
            block.note_use(&mut self.idle_limit, now);
            block.is_dense |= block.first_buffer != pages.start;
            if block.is_dense && has_room && size > 1 {
                let all = number * size..self.pages.min((number + 1) * size);
                match self.cover(mapper, &all, true) {
                    Ok(()) | Err(MapFailure::Full(_)) => {}
                    Err(failure) => return Err(failure),
                }
            }
        }
        self.cover(mapper, pages, false).map(|()| false)
    }

    fn cover(
        &mut self,
        mapper: &impl PageMapper,
        pages: &Range<usize>,
        is_ahead: bool,
    ) -> MapResult {
        for pages in self.extents.cover(mapper, pages)? {
            self.table.states(&pages).for_each(PageState::set_pinned);
            self.serial += 1;
            self.pinned.insert(Rank { is_ahead, serial: self.serial }, pages);
        }
        Ok(())
    }

    /// Unpins something that no I/O uses. False if there is no such thing.
    pub fn evict(&mut self, mapper: &impl PageMapper, now: Duration) -> MapResult<bool> {
        let mut candidates = self.pinned.iter().rev();
        let Some((&rank, _)) = candidates.find(|(_, pages)| try_unpin(self.table.states(pages)))
        else {
            return Ok(false);
        };
        self.evictions += u64::from(!rank.is_ahead);
        self.last_eviction = Some(now);
        self.unmap(mapper, &[rank]).map(|()| true)
    }

    /// Takes one step of a scan, which unpins what is idle. After the last it gives the time until
    /// the next scan.
    pub fn scan(&mut self, mapper: &impl PageMapper, now: Duration) -> MapResult<Option<Duration>> {
        let (mut idle, mut last) = (Vec::new(), None);
        let rest = self.pinned.range((self.scanned, Bound::Unbounded));
        for (&rank, pages) in rest.take(EXTENTS_PER_STEP) {
            last = Some(rank);
            let block = self.blocks.get_mut(&(pages.start / self.pages_per_block));
            let block = block.expect("a block is noted before any of it is pinned");
            if self.table.states(pages).filter(|page| page.take_activity()).count() > 0 {
                block.note_use(&mut self.idle_limit, now);
            } else if now.saturating_sub(block.last_used) >= self.idle_limit.get()
                && try_unpin(self.table.states(pages))
            {
                idle.push(rank);
            }
        }
        self.scanned = last.map_or(Bound::Unbounded, Bound::Excluded);
        self.unmap(mapper, &idle)?;
        Ok(last.is_none().then(|| {
            self.idle_limit.decay(now);
            self.idle_limit.scan_interval()
        }))
    }

    /// Unmaps extents whose *pinned* bits are cleared already.
    fn unmap(&mut self, mapper: &impl PageMapper, ranks: &[Rank]) -> MapResult {
        let mut extents: Vec<_> =
            ranks.iter().filter_map(|rank| self.pinned.remove(rank)).collect();
        extents.sort_unstable_by_key(|pages| pages.start);
        runs(extents).into_iter().try_for_each(|run| self.extents.unmap(mapper, run).map(drop))
    }
}

impl PinBlock {
    fn note_use(&mut self, limit: &mut IdleLimit, now: Duration) {
        limit.note_gap(now.saturating_sub(self.last_used), now);
        self.last_used = now;
    }
}
