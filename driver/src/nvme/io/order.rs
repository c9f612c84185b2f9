//! Keeps requests that depend on each other in the order of their submission.
//!
//! A drive may run commands in any order, and a retry comes later still. So, as under Linux, a zone
//! has one write in flight at a time, and no other I/O passes a trim of its blocks or is passed by one.

use std::ops::Range;

/// What an operation's requests must keep their order with.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Dependency {
    /// Nothing: it has no blocks.
    #[default]
    None,
    /// The trims of its blocks.
    Blocks,
    /// Those, and the writes to its zones.
    ZoneWrite,
    /// All I/O to its blocks but other trims.
    Trim,
}

/// What a request needs of its namespace.
#[derive(Clone, Default)]
pub(super) struct Footprint {
    pub(super) dependency: Dependency,
    pub(super) namespace: usize,
    /// For a write to zones, all of their blocks.
    pub(super) blocks: Range<u64>,
}

/// A request that has not ended, in a circular list by age.
#[derive(Clone, Default)]
#[repr(align(64))]
struct OrderedRequest {
    /// It depends on nothing while it is not in the list.
    claim: Footprint,
    older: usize,
    newer: usize,
    /// The newest of the older requests that it depends on, or the head.
    waits_for: usize,
    /// How many wait for this one.
    waiters: usize,
}

impl Footprint {
    #[inline(always)]
    fn depends_on(&self, other: &Self) -> bool {
        use Dependency::{Trim, ZoneWrite};
        self.blocks.start < other.blocks.end
            && other.blocks.start < self.blocks.end
            && self.namespace == other.namespace
            && match (self.dependency, other.dependency) {
                (ZoneWrite, ZoneWrite) => true,
                (ours, theirs) => (ours == Trim) != (theirs == Trim),
            }
    }
}

/// Lists the writes to zones, and all other requests only while trims mix with other I/O.
pub(super) struct RequestOrder {
    /// The requests that need no listing, since none that they depend on is in flight.
    unlisted: Dependency,
    /// By tag. The last is no request, but the list's head.
    entries: Box<[OrderedRequest]>,
    listed: usize,
    trims: usize,
    /// Those that may now be sent.
    released: Vec<usize>,
}

impl RequestOrder {
    pub(super) fn new(tags: usize) -> Self {
        let entries = vec![
            OrderedRequest { older: tags, newer: tags, ..OrderedRequest::default() };
            tags + 1
        ]
        .into();
        Self {
            unlisted: Dependency::Blocks,
            entries,
            listed: 0,
            trims: 0,
            released: Vec::with_capacity(tags),
        }
    }

    /// Whether such a request can be sent without a word to this.
    #[inline(always)]
    pub(super) fn ignores(&self, dependency: Dependency) -> bool {
        self.unlisted == dependency
    }

    /// Whether such a request may depend on some that are not listed, which then must be first.
    #[inline(always)]
    pub(super) fn misses_requests_for(&self, dependency: Dependency) -> bool {
        self.unlisted != Dependency::None
            && (self.unlisted == Dependency::Trim) != (dependency == Dependency::Trim)
    }

    /// Takes a new request. False if it must wait until it is [released](Self::next_released).
    #[inline(always)]
    pub(super) fn admit(&mut self, tag: usize, claim: Footprint) -> bool {
        self.unlisted = match claim.dependency {
            Dependency::Trim if self.trims == self.listed => Dependency::Trim,
            Dependency::Blocks | Dependency::ZoneWrite if self.trims == 0 => Dependency::Blocks,
            _ => Dependency::None,
        };
        self.ignores(claim.dependency) || {
            self.insert(tag, claim);
            self.is_free_to_go(tag)
        }
    }

    #[inline(always)]
    pub(super) fn is_listed(&self, tag: usize) -> bool {
        self.listed > 0 && self.entries[tag].claim.dependency != Dependency::None
    }

    /// Lists a request as the newest.
    #[inline(always)]
    pub(super) fn insert(&mut self, tag: usize, claim: Footprint) {
        let head = self.entries.len() - 1;
        let older = std::mem::replace(&mut self.entries[head].older, tag);
        self.entries[older].newer = tag;
        self.listed += 1;
        self.trims += usize::from(claim.dependency == Dependency::Trim);
        self.entries[tag] =
            OrderedRequest { claim, older, newer: head, waits_for: head, waiters: 0 };
    }

    /// If not, it notes what the request waits for.
    #[inline(always)]
    fn is_free_to_go(&mut self, tag: usize) -> bool {
        let (head, entry) = (self.entries.len() - 1, &self.entries[tag]);
        let mut other = entry.older;
        while other != head && !entry.claim.depends_on(&self.entries[other].claim) {
            other = self.entries[other].older;
        }
        self.entries[tag].waits_for = other;
        self.entries[other].waiters += 1;
        other == head
    }

    /// Hears that a listed request has ended.
    #[inline(always)]
    pub(super) fn remove(&mut self, tag: usize) {
        let OrderedRequest { older, mut newer, mut waiters, .. } = self.entries[tag];
        let dependency = std::mem::take(&mut self.entries[tag].claim.dependency);
        (self.entries[older].newer, self.entries[newer].older) = (newer, older);
        self.listed -= 1;
        self.trims -= usize::from(dependency == Dependency::Trim);
        while waiters > 0 {
            if self.entries[newer].waits_for == tag {
                waiters -= 1;
                if self.is_free_to_go(newer) {
                    self.released.push(newer);
                }
            }
            newer = self.entries[newer].newer;
        }
    }

    /// A request that has waited, and that depends on nothing any more.
    #[inline(always)]
    pub(super) fn next_released(&mut self) -> Option<usize> {
        self.released.pop()
    }
}
