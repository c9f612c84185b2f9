//! Physical region pages: how a command says where its data lies (§4.3).

use crate::spec::PAGE;

/// The most that one command moves. Its list then fits a page at any offset, and never chains.
pub(super) const LARGEST_TRANSFER: usize = PAGE / size_of::<u64>() * PAGE;

/// The room for the list of a transfer of up to `len` bytes. A power of two, so that no list
/// crosses a page, and at least the 512 bytes to which some drives need lists aligned.
pub(super) fn list_bytes(len: usize) -> usize {
    (len.div_ceil(PAGE) * size_of::<u64>()).next_power_of_two().max(512)
}

/// A command's two entries for `len` bytes, whose byte `n` the device finds at `address(n)`. If
/// they touch more than two pages, the rest go through `store` into the list at `list`.
#[inline]
pub(super) fn build(
    len: usize,
    address: impl Fn(usize) -> u64,
    list: u64,
    mut store: impl FnMut(usize, u64),
) -> [u64; 2] {
    let first = address(0);
    let second_page = PAGE - (first & 0xfff) as usize;
    match len.saturating_sub(second_page) {
        0 => [first, 0],
        1..=PAGE => [first, address(second_page)],
        _ => {
            let pages = (second_page..len).step_by(PAGE);
            pages.enumerate().for_each(|(index, offset)| store(index, address(offset)));
            [first, list]
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn the_entries_name_exactly_the_buffers_pages(
            start in prop_oneof![Just(0), (0..1024usize).prop_map(|dwords| 4 * dwords)],
            blocks in prop_oneof![1..=24usize, 1..=4096usize, Just(4096)],
        ) {
            const LIST: u64 = 1;
            let len = blocks * 512;
            // Every page lies apart from its neighbours.
            let scattered = |at: usize| ((1000 - at / PAGE) * 3 * PAGE + at % PAGE) as u64;
            let mut list = vec![0; list_bytes(len) / 8];
            let mut stored = 0;
            let entries = build(len, |n| scattered(start + n), LIST, |index, entry| {
                list[index] = entry;
                stored += 1;
            });

            let later_pages: Vec<_> =
                (1..(start + len).div_ceil(PAGE)).map(|page| scattered(page * PAGE)).collect();
            prop_assert_eq!(entries[0], scattered(start));
            match later_pages[..] {
                [] => prop_assert_eq!((entries[1], stored), (0, 0)),
                [second] => prop_assert_eq!((entries[1], stored), (second, 0)),
                _ => prop_assert_eq!((entries[1], &list[..stored]), (LIST, &later_pages[..])),
            }
            prop_assert!(list_bytes(len) <= PAGE);
        }
    }
}
