//! A first-fit allocator, for IOVAs and for parts of a shared page.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Debug, Default)]
pub(in crate::dma) struct FreeRanges {
    /// The end of each range, by its start. No two touch.
    ends: BTreeMap<u64, u64>,
}

impl FreeRanges {
    pub(in crate::dma) fn new(ranges: impl IntoIterator<Item = Range<u64>>) -> Self {
        let mut free = Self::default();
        ranges
            .into_iter()
            .filter(|range| !range.is_empty())
            .for_each(|range| free.give_back(range));
        free
    }

    pub(in crate::dma) fn take(&mut self, len: u64, alignment: u64) -> Option<Range<u64>> {
        let (free, taken) = self.ends.iter().find_map(|(&start, &end)| {
            let first = start.checked_next_multiple_of(alignment)?;
            Some((start..end, first..first.checked_add(len).filter(|&last| last <= end)?))
        })?;
        self.ends.remove(&free.start);
        let rests = [(free.start, taken.start), (taken.end, free.end)];
        self.ends.extend(rests.into_iter().filter(|(start, end)| start < end));
        Some(taken)
    }

    pub(in crate::dma) fn longest(&self) -> Range<u64> {
        let ranges = self.ends.iter().map(|(&start, &end)| start..end);
        ranges.max_by_key(|range| range.end - range.start).unwrap_or_default()
    }

    pub(in crate::dma) fn give_back(&mut self, range: Range<u64>) {
        let end = self.ends.remove(&range.end).unwrap_or(range.end);
        let before = self.ends.range(..range.start).next_back();
        let touching = before.filter(|&(_, &end)| end == range.start);
        self.ends.insert(touching.map_or(range.start, |(&start, _)| start), end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn ranges_avoid_holes_and_each_other_and_all_come_back(
            steps in prop::collection::vec((1..300u64, 0..8u32, any::<bool>()), 1..100),
        ) {
            let usable = [5..1000, 1100..4000, u64::MAX - 500..u64::MAX];
            let mut free = FreeRanges::new(usable.clone());
            let mut taken: Vec<Range<u64>> = Vec::new();
            for (len, shift, also_free) in steps {
                if let Some(new) = free.take(len, 1 << shift) {
                    prop_assert_eq!((new.end - new.start, new.start % (1 << shift)), (len, 0));
                    prop_assert!(usable.iter().any(|r| r.start <= new.start && new.end <= r.end));
                    prop_assert!(taken.iter().all(|r| r.end <= new.start || new.end <= r.start));
                    taken.push(new);
                }
                if also_free && !taken.is_empty() {
                    free.give_back(taken.swap_remove(shift as usize % taken.len()));
                }
            }
            taken.into_iter().for_each(|range| free.give_back(range));
            prop_assert_eq!(free.ends, FreeRanges::new(usable).ends);
        }
    }
}
