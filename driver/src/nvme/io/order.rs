//! Keeps requests that depend on each other in the order of their submission.
//!
//! A drive may run commands in any order, and a retry comes later still. So, as under Linux, a zone
//! has one write in flight at a time, and no other I/O passes a trim of its blocks or is passed by one.

use std::num::NonZeroU64;
use std::ops::Range;

/// What an operation's requests must keep their order with.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Dependency {
    /// Nothing: it has no blocks.
    #[default]
    None,
    /// The trims of its blocks.
    Blocks,
    /// Those, and the writes to its zones, which have this many blocks.
    ZoneWrite(NonZeroU64),
    /// All I/O to its blocks but other trims.
    Trim,
}

/// A request that has not ended, in a circular list by age.
#[derive(Clone, Default)]
struct Entry {
    /// `None` while it is not in the list.
    dependency: Dependency,
    namespace: usize,
    /// For a write to zones, all of their blocks.
    blocks: Range<u64>,
    older: usize,
    newer: usize,
    /// The newest of the older requests that it depends on.
    waits_for: Option<usize>,
    /// How many wait for this one.
    waiters: usize,
}

impl Entry {
    #[inline(always)]
    fn depends_on(&self, other: &Self) -> bool {
        use Dependency::{Trim, ZoneWrite};
        self.blocks.start < other.blocks.end
            && other.blocks.start < self.blocks.end
            && self.namespace == other.namespace
            && match (self.dependency, other.dependency) {
                (ZoneWrite(_), ZoneWrite(_)) => true,
                (ours, theirs) => (ours == Trim) != (theirs == Trim),
            }
    }
}

/// Lists the trims and the writes to zones, and while there is a trim all other requests too.
pub(super) struct Order {
    /// By tag. The last is no request, but the list's head.
    entries: Box<[Entry]>,
    listed: usize,
    trims: usize,
    /// Those that may now be sent.
    released: Vec<usize>,
}

impl Order {
    pub(super) fn new(tags: usize) -> Self {
        let entries = vec![Entry { older: tags, newer: tags, ..Entry::default() }; tags + 1].into();
        Self { entries, listed: 0, trims: 0, released: Vec::with_capacity(tags) }
    }

    #[inline(always)]
    pub(super) fn has_trims(&self) -> bool {
        self.trims > 0
    }

    #[inline(always)]
    pub(super) fn must_list(&self, dependency: Dependency) -> bool {
        match dependency {
            Dependency::None => false,
            Dependency::Blocks => self.has_trims(),
            Dependency::ZoneWrite(_) | Dependency::Trim => true,
        }
    }

    #[inline(always)]
    pub(super) fn is_listed(&self, tag: usize) -> bool {
        self.listed > 0 && self.entries[tag].dependency != Dependency::None
    }

    /// Lists a request as the newest. False if it must wait until it is [released](Self::next_released).
    #[inline(always)]
    pub(super) fn insert(
        &mut self,
        tag: usize,
        dependency: Dependency,
        namespace: usize,
        mut blocks: Range<u64>,
    ) -> bool {
        if let Dependency::ZoneWrite(zone) = dependency {
            blocks = blocks.start - blocks.start % zone..blocks.end.next_multiple_of(zone.get());
        }
        let head = self.entries.len() - 1;
        let older = std::mem::replace(&mut self.entries[head].older, tag);
        self.entries[older].newer = tag;
        self.entries[tag] = Entry {
            dependency,
            namespace,
            blocks,
            older,
            newer: head,
            waits_for: None,
            waiters: 0,
        };
        self.listed += 1;
        self.trims += usize::from(dependency == Dependency::Trim);
        let is_alone = match dependency {
            Dependency::Trim => self.trims == self.listed,
            other => other == Dependency::Blocks && self.trims == 0,
        };
        is_alone || self.is_free_to_go(tag)
    }

    /// If not, it notes what the request waits for.
    #[inline(always)]
    fn is_free_to_go(&mut self, tag: usize) -> bool {
        let (head, entry) = (self.entries.len() - 1, &self.entries[tag]);
        let mut other = entry.older;
        while other != head && !entry.depends_on(&self.entries[other]) {
            other = self.entries[other].older;
        }
        self.entries[tag].waits_for = (other != head).then_some(other);
        self.entries[other].waiters += usize::from(other != head);
        other == head
    }

    /// Hears that a listed request has ended.
    #[inline(always)]
    pub(super) fn remove(&mut self, tag: usize) {
        let Entry { dependency, older, mut newer, mut waiters, .. } = self.entries[tag];
        self.entries[tag].dependency = Dependency::None;
        (self.entries[older].newer, self.entries[newer].older) = (newer, older);
        self.listed -= 1;
        self.trims -= usize::from(dependency == Dependency::Trim);
        while waiters > 0 {
            if self.entries[newer].waits_for == Some(tag) {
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
