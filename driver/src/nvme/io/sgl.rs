//! Describing a part of a buffer by a scatter gather list (§4.4).

use std::ops::Range;

use super::prp::PrpLists;
use crate::dma::{AddressMap, Iova};
use crate::spec::sgl::{self, Descriptor};

impl PrpLists {
    /// The descriptor of the command in `slot`: of its only element, or of the list that has them.
    #[inline(always)]
    pub(super) fn describe_by_sgl(
        &mut self,
        slot: usize,
        part: Range<usize>,
        address: impl Fn(usize) -> Iova + Copy,
    ) -> Descriptor {
        let len = part.end - part.start;
        if Some(len) <= self.element_size && part.start % AddressMap::RUN + len <= AddressMap::RUN {
            return sgl::data_block(address(part.start).0, len);
        }
        self.list_elements(slot, part, address)
    }

    #[inline(never)]
    fn list_elements(
        &mut self,
        slot: usize,
        part: Range<usize>,
        address: impl Fn(usize) -> Iova + Copy,
    ) -> Descriptor {
        let (size, len, mut count) = (self.element_size.unwrap_or(usize::MAX), part.len(), 0);
        for element in elements(part, size, address) {
            if element[1] == len as u64 {
                return element;
            }
            self.store_descriptor(slot, count, element);
            count += 1;
        }
        sgl::last_segment(self.descriptor_pages(slot)[0], count)
    }
}

/// The descriptors, of up to `size` bytes each, for a `part` of some memory. The device finds each
/// byte at its `address`, which jumps only between an address map's runs. A part is no longer than
/// a run, so it has one such seam at most.
#[inline(always)]
fn elements(
    part: Range<usize>,
    size: usize,
    address: impl Fn(usize) -> Iova + Copy,
) -> impl Iterator<Item = Descriptor> {
    let next_run = (part.start + 1).next_multiple_of(AddressMap::RUN);
    let has_seam =
        next_run < part.end && address(next_run) != address(part.start) + (next_run - part.start);
    let (mut start, seam) = (part.start, if has_seam { next_run } else { part.end });
    std::iter::from_fn(move || {
        let len = size.min(if start < seam { seam } else { part.end } - start);
        start += len;
        (len > 0).then(|| sgl::data_block(address(start - len).0, len))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const RUN: usize = AddressMap::RUN;

    #[test]
    fn an_element_ends_at_its_size_and_at_a_seam_but_not_where_runs_follow_one_another() {
        let cut = |part, size, gap: usize| {
            let address = move |at: usize| Iova(0) + at + at / RUN * gap;
            Vec::from_iter(
                elements(part, size, address)
                    .map(|words| words.map(|word| usize::try_from(word).unwrap())),
            )
        };
        let across = RUN - 12..RUN + 20;
        assert_eq!(cut(across.clone(), usize::MAX, 0), [[RUN - 12, 32]]);
        assert_eq!(cut(across.clone(), 20, 0), [[RUN - 12, 20], [RUN + 8, 12]]);
        assert_eq!(cut(across.clone(), usize::MAX, RUN), [[RUN - 12, 12], [2 * RUN, 20]]);
        assert_eq!(cut(across, 16, RUN), [[RUN - 12, 12], [2 * RUN, 16], [2 * RUN + 16, 4]]);
        assert_eq!(cut(RUN..2 * RUN, usize::MAX, RUN), [[2 * RUN, RUN]]);
    }
}
