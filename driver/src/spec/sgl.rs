//! Scatter gather lists: the other way in which a command says where its data lies (§4.4).

/// An address, and then a length with the descriptor's type in the top byte.
pub(crate) type Descriptor = [u64; 2];

/// A command's `psdt`: its data pointer is a descriptor, and its metadata is contiguous.
pub(crate) const IN_USE: u8 = 0b01 << 6;
pub(crate) const LAST_SEGMENT: u64 = 0x30 << 56;

#[inline(always)]
pub(crate) fn data_block(address: u64, len: usize) -> Descriptor {
    [address, len as u64]
}

/// Points to the `count` descriptors that end a list.
pub(crate) fn last_segment(address: u64, count: usize) -> Descriptor {
    [address, (count * size_of::<Descriptor>()) as u64 | LAST_SEGMENT]
}
