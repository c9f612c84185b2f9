//! Cutting a piece of a buffer into the elements of a scatter gather list.

use std::ops::Range;

use crate::dma::{AddressMap, Iova};
use crate::spec::sgl::{self, Descriptor};

/// The descriptors, of up to `size` bytes each, for a `piece` of some memory. The device finds each
/// byte at its `address`, which jumps only between an address map's runs. A piece is no longer than
/// a run, so it has one such seam at most.
pub(super) fn elements(
    piece: Range<usize>,
    size: usize,
    address: impl Fn(usize) -> Iova + Copy,
) -> impl Iterator<Item = Descriptor> {
    let next_run = (piece.start + 1).next_multiple_of(AddressMap::RUN);
    let has_seam = next_run < piece.end
        && address(next_run) != address(piece.start) + (next_run - piece.start);
    let (mut start, seam) = (piece.start, if has_seam { next_run } else { piece.end });
    std::iter::from_fn(move || {
        let len = size.min(if start < seam { seam } else { piece.end } - start);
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
        let cut = |piece, size, gap: usize| {
            let address = move |at: usize| Iova(0) + at + at / RUN * gap;
            Vec::from_iter(
                elements(piece, size, address)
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
