//! Physical region pages: how a command says where its data lies (§4.3).
//!
//! Each tag has one list in DMA memory, with an entry for every page of its buffer but the first. It
//! depends on the buffer alone, so it serves I/O of any length, and each child of a split I/O is a
//! run of it.

use super::QueueOptions;
use crate::dma::views::Array;
use crate::dma::{self, AddressMap, AddressSpace, Iova};
use crate::spec::PAGE;

const ENTRIES_PER_PAGE: usize = PAGE / size_of::<u64>();
/// In entries. Some drives need every list to start on a multiple of 512 bytes.
const LIST_ALIGNMENT: usize = 512 / size_of::<u64>();
/// An SGL's descriptor and a trim's range each take this many entries.
const DESCRIPTOR_ENTRIES: usize = 2;

// A command moves a run of memory at most. Its list then fits a page, and never chains: where a
// list chains depends on the length.
const _: () = assert!(AddressMap::RUN == ENTRIES_PER_PAGE * PAGE);

/// What a command needs of a buffer, for any length.
#[derive(Debug, Clone, Copy)]
pub(super) struct Prps {
    first: u64,
    /// The bytes from `first` to the end of its page, and to the end of the next.
    ends: [u32; 2],
    second: u64,
    list: u64,
}

impl Prps {
    #[inline(always)]
    pub(super) fn address(&self) -> u64 {
        self.first
    }

    /// A command's two entries for the buffer's first `len` bytes, which are a run at most.
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "a run has 2 MiB")]
    pub(super) fn entries(&self, len: usize) -> [u64; 2] {
        let second = if len as u32 > self.ends[0] { self.second } else { 0 };
        [self.first, if len as u32 > self.ends[1] { self.list } else { second }]
    }

    /// Makes the buffer start at `first`, which has the same place in its page for the drive as for us.
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "it is below a page")]
    fn start_at(&mut self, first: u64) {
        const LEN: u32 = 1 << PAGE.ilog2();
        let first_len = LEN - (first % u64::from(LEN)) as u32;
        (self.first, self.ends) = (first, [first_len, first_len + LEN]);
    }

    #[inline(always)]
    fn first_len(&self) -> usize {
        self.ends[0] as usize
    }
}

/// A list for each tag, and then some scratch entries for each slot.
pub(super) struct PrpLists {
    entries: Array<u64>,
    /// A power of two or whole pages, so that no command's run of a list crosses a page.
    list_len: usize,
    scratch_start: usize,
    scratch_len: usize,
    /// The most bytes in an element, if buffers are described by SGLs. Those need no lists.
    pub(super) element_size: Option<usize>,
}

impl PrpLists {
    /// `largest_child` is the most bytes in a command of a split I/O, and 0 if none is split.
    pub(super) fn new(
        space: &AddressSpace,
        options: &QueueOptions,
        slots: usize,
        largest_child: usize,
    ) -> Result<Self, dma::Error> {
        let len = |bytes: usize| match bytes.div_ceil(PAGE) {
            pages @ ..=ENTRIES_PER_PAGE => pages.next_power_of_two().max(LIST_ALIGNMENT),
            pages => pages.next_multiple_of(ENTRIES_PER_PAGE),
        };
        let (tags, list_len) = (options.depth, len(options.largest_io));
        // A child's run is copied there if it does not start well for a list.
        let copied = Some(largest_child.min(options.largest_io)).filter(|&bytes| bytes > PAGE);
        let descriptors = options.descriptors() * DESCRIPTOR_ENTRIES;
        let scratch_len = copied.map_or(0, len).max(descriptors).next_power_of_two();
        let scratch_start = (tags * list_len).next_multiple_of(scratch_len);
        let entries = Array::new(space, scratch_start + slots * scratch_len)?;
        let element_size = options.sgl.map(|sgl| sgl.element_size.unwrap_or(usize::MAX));
        Ok(Self { entries, list_len, scratch_start, scratch_len, element_size })
    }

    /// For `tag` before it has a buffer.
    pub(super) fn blank(&self, tag: usize) -> Prps {
        Prps { first: 0, ends: [0; 2], second: 0, list: self.entries.iova(tag * self.list_len).0 }
    }

    /// Makes `tag`'s `prps` and list describe `len` bytes at `offset` of some memory. The device
    /// finds each byte of that at its `address`, which jumps only between an address map's runs.
    #[inline(always)]
    pub(super) fn describe(
        &mut self,
        tag: usize,
        prps: &mut Prps,
        offset: usize,
        len: usize,
        address: impl Fn(usize) -> Iova,
    ) {
        prps.start_at(address(offset).0);
        let first_len = prps.first_len();
        if len > first_len && self.element_size.is_none() {
            self.describe_rest(tag, prps, offset + first_len, len - first_len, address);
        }
    }

    /// From the second page on.
    #[inline(never)]
    fn describe_rest(
        &mut self,
        tag: usize,
        prps: &mut Prps,
        mut offset: usize,
        len: usize,
        address: impl Fn(usize) -> Iova,
    ) {
        prps.second = address(offset).0;
        let start = tag * self.list_len;
        let mut rest = self.entries.get_mut(start..start + len.div_ceil(PAGE));
        while !rest.is_empty() {
            let pages_in_run = (AddressMap::RUN - offset % AddressMap::RUN) / PAGE;
            let (run, later) = rest.split_at_mut(pages_in_run.min(rest.len()));
            let mut page = address(offset).0;
            for entry in &mut *run {
                (*entry, page) = (page, page + PAGE as u64);
            }
            (offset, rest) = (offset + run.len() * PAGE, later);
        }
    }

    /// The entries for `len` bytes that start `skipped` bytes into the buffer that `whole` describes,
    /// for a command in `slot`.
    #[inline]
    pub(super) fn part(
        &mut self,
        tag: usize,
        whole: &Prps,
        slot: usize,
        skipped: usize,
        len: usize,
    ) -> [u64; 2] {
        let mut part = *whole;
        let Some(beyond) = skipped.checked_sub(whole.first_len()) else {
            part.start_at(whole.first + skipped as u64);
            return part.entries(len);
        };
        let (in_page, mut run) = (beyond % PAGE, tag * self.list_len + beyond / PAGE + 1);
        let around = self.entries.get(run - 1..run + 1);
        let (first, second) = (around[0] + in_page as u64, around[1]);
        let later_pages = (in_page + len - 1) / PAGE;
        if later_pages <= 1 {
            return [first, if later_pages == 0 { 0 } else { second }];
        }
        if !run.is_multiple_of(LIST_ALIGNMENT)
            || run % ENTRIES_PER_PAGE + later_pages > ENTRIES_PER_PAGE
        {
            self.entries.copy_within(run..run + later_pages, self.scratch(slot));
            run = self.scratch(slot);
        }
        [first, self.entries.iova(run).0]
    }

    /// Stores a range to deallocate, or a descriptor of an SGL, for the command in `slot`.
    #[inline(always)]
    pub(super) fn store_descriptor(
        &mut self,
        slot: usize,
        index: usize,
        descriptor: [u64; DESCRIPTOR_ENTRIES],
    ) {
        let scratch = self.scratch(slot);
        let own = self.entries.get_mut(scratch..scratch + self.scratch_len);
        own.as_chunks_mut().0[index] = descriptor;
    }

    /// The address of the first, and that of a whole page which the drive may read.
    #[inline(always)]
    pub(super) fn descriptor_pages(&self, slot: usize) -> [u64; 2] {
        [self.entries.iova(self.scratch(slot)).0, self.entries.iova(0).0]
    }

    #[inline(always)]
    fn scratch(&self, slot: usize) -> usize {
        self.scratch_start + slot * self.scratch_len
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;
    use zerocopy::IntoBytes;

    use super::*;
    use crate::sim::iommu::SimulatedIommu;

    fn lists(
        tags: usize,
        largest_io: usize,
        largest_child: usize,
    ) -> (Arc<SimulatedIommu>, PrpLists) {
        let iommu = Arc::<SimulatedIommu>::default();
        let space = AddressSpace::behind(iommu.as_backend());
        (
            iommu,
            PrpLists::new(&space, &QueueOptions::new(tags, largest_io), tags, largest_child)
                .unwrap(),
        )
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn the_entries_name_exactly_the_buffers_pages(
            shift in prop_oneof![Just(0), (0..1024usize).prop_map(|dwords| 4 * dwords)],
            first_page in prop_oneof![0..1024usize, 508..=512usize],
            blocks in prop_oneof![1..=24usize, 1..=4096usize, Just(4096), 4090..=12300usize],
            unused_blocks in prop_oneof![Just(0), 0..5000usize],
            mdts in 1..=9,
            first_piece in prop::option::of(1..=4096usize),
        ) {
            let (start, len, piece) = (first_page * PAGE + shift, blocks * 512, PAGE << mdts);
            let largest_io = len + unused_blocks * 512;
            let (iommu, mut lists) = lists(3, largest_io, piece);
            // Every run lies apart from its neighbours.
            const RUN: usize = AddressMap::RUN;
            let scattered = |at: usize| Iova(((1000 - at / RUN) * 3 * RUN + at % RUN) as u64);
            let mut whole = lists.blank(1);
            lists.describe(1, &mut whole, start, largest_io, scattered);
            for neighbour in [0, 2] {
                let mut prps = lists.blank(neighbour);
                lists.describe(neighbour, &mut prps, 4, largest_io, |at| Iova(0) + at);
            }

            let first_piece = first_piece.map_or(piece, |blocks| piece.min(blocks * 512));
            for skipped in [0].into_iter().chain((first_piece..len).step_by(piece)) {
                let room = if skipped == 0 { first_piece } else { piece };
                let (start, len) = (start + skipped, room.min(len - skipped));
                let entries = lists.part(1, &whole, 2, skipped, len);
                let later_pages = start / PAGE + 1..(start + len).div_ceil(PAGE);
                let later_pages: Vec<_> = later_pages.map(|page| scattered(page * PAGE).0).collect();
                prop_assert_eq!(entries[0], scattered(start).0);
                match later_pages[..] {
                    [] => prop_assert_eq!(entries[1], 0),
                    [second] => prop_assert_eq!(entries[1], second),
                    _ => {
                        let mut list = vec![0u64; later_pages.len()];
                        iommu.read(entries[1], list.as_mut_bytes()).unwrap();
                        prop_assert_eq!(entries[1] % 512, 0);
                        prop_assert!(entries[1] % 4096 + 8 * list.len() as u64 <= 4096);
                        prop_assert_eq!(list, later_pages);
                    }
                }
            }
        }
    }

    #[test]
    fn lists_take_under_a_hundredth_of_the_buffers_beyond_512_bytes_a_command() {
        const TAGS: usize = 256;
        for largest_io in [4 << 10, 12 << 10, 260 << 10, 1 << 20, (2 << 20) + 512, 64 << 20] {
            for piece in [32 << 10, 128 << 10, AddressMap::RUN] {
                let (iommu, _lists) =
                    lists(TAGS, largest_io, if largest_io > piece { piece } else { 0 });
                let allowed = TAGS * (512 + largest_io / 100);
                assert!(iommu.mapped_bytes() <= allowed as u64, "{largest_io} {piece}");
            }
        }
    }
}
