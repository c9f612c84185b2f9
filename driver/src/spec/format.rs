//! What a namespace's blocks are made of (§8.2, §8.3).

use std::fmt;

use super::identify::{IdentifyData, Nonsense, field, offset};

const EXTENDED: u8 = 1 << 4;
const PI_TYPE: u8 = 0b111;
const PI_FIRST: u8 = 1 << 3;
const STORAGE_TAG_BITS: u32 = 0x7f;
const GUARD_SHIFT: u32 = 7;

/// The format of a namespace's blocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Format {
    /// The bytes of data in a block, a power of two.
    pub data_size: usize,
    /// The bytes of metadata with each block.
    pub metadata_size: usize,
    /// The metadata follows each block's data in one buffer. Otherwise it has a buffer of its own.
    pub is_extended: bool,
    /// The protection information within the metadata.
    pub pi: Option<PiFormat>,
}

/// The format of protection information: a *tuple* of a guard, an application tag and a reference
/// tag for each block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct PiFormat {
    /// 1, 2 or 3. Type 3 has no reference tags to check.
    pub pi_type: u8,
    /// 16, 32 or 64. The guard is a CRC of the data, and of the metadata before the tuple.
    pub guard_bits: u8,
    /// How many bits of the reference tag are a storage tag instead.
    pub storage_tag_bits: u8,
    /// The tuple starts the metadata. Otherwise it ends it.
    pub is_first: bool,
}

impl Format {
    /// From a namespace's Identify data, however it was read, and from its data for the NVM command
    /// set (CNS 05h), without which a guard has 16 bits. `None` if they cannot be true.
    pub fn decode(namespace: &[u8; 4096], nvm: Option<&[u8; 4096]>) -> Option<Self> {
        Self::from_pages(namespace, nvm).ok()
    }

    fn from_pages(page: &IdentifyData, nvm: Option<&IdentifyData>) -> Result<Self, Nonsense> {
        let index = index_in_use(page)?;
        let entry = offset::LBAF + 4 * index;
        let (metadata_size, shift) = (usize::from(field::<u16>(page, entry)), page[entry + 2]);
        if !(9..=16).contains(&shift) {
            return Err("the block size");
        }
        let extension = nvm.map_or(0, |nvm| field::<u32>(nvm, offset::ELBAF + 4 * index));
        let settings = page[offset::DPS];
        let pi = (metadata_size > 0 && settings & PI_TYPE != 0).then_some(PiFormat {
            pi_type: settings & PI_TYPE,
            guard_bits: 16 << (extension >> GUARD_SHIFT & 0b11),
            storage_tag_bits: (extension & STORAGE_TAG_BITS) as u8,
            is_first: settings & PI_FIRST != 0,
        });
        if pi.is_some_and(|pi| pi.pi_type > 3 || pi.tuple_size() > metadata_size) {
            return Err("its protection information");
        }
        let is_extended = metadata_size > 0 && page[offset::FLBAS] & EXTENDED != 0;
        Ok(Self { data_size: 1 << shift, metadata_size, is_extended, pi })
    }

    /// The bytes of a block in an I/O's buffer, of which its offset and length are multiples too.
    /// `by_drive` is [`PiOptions::by_drive`](crate::PiOptions::by_drive).
    pub fn buffer_block_size(&self, by_drive: bool) -> usize {
        self.data_size + if self.is_extended { self.moved_metadata(by_drive) } else { 0 }
    }

    /// The bytes of a block's metadata that move through a buffer of their own.
    pub(crate) fn separate_metadata_size(&self, by_drive: bool) -> usize {
        if self.is_extended { 0 } else { self.moved_metadata(by_drive) }
    }

    /// Where the drive makes the tuple and there is nothing else, the metadata stays on the drive.
    fn moved_metadata(&self, by_drive: bool) -> usize {
        let is_all_tuple = self.pi.is_some_and(|pi| pi.tuple_size() == self.metadata_size);
        if by_drive && is_all_tuple { 0 } else { self.metadata_size }
    }
}

/// What Identify says of an active namespace.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct NamespaceData {
    pub(crate) blocks: u64,
    pub(crate) format: Format,
    /// Reads and writes are fastest if they cross no multiple of these blocks, a power of two.
    pub(crate) boundary: Option<u64>,
}

impl NamespaceData {
    pub(crate) fn is_active(page: &IdentifyData) -> bool {
        field::<u64>(page, offset::NSZE) != 0
    }

    pub(crate) fn decode(
        page: &IdentifyData,
        nvm: Option<&IdentifyData>,
    ) -> Result<Self, Nonsense> {
        let (blocks, format) = (field::<u64>(page, offset::NSZE), Format::from_pages(page, nvm)?);
        let bytes = blocks.checked_mul((format.data_size + format.metadata_size) as u64);
        bytes.filter(|&bytes| bytes < 1 << 63).ok_or("the namespace's size")?;
        // Linux ignores one that is no power of two, too.
        let boundary = Some(u64::from(field::<u16>(page, offset::NOIOB)));
        Ok(Self { blocks, format, boundary: boundary.filter(|blocks| blocks.is_power_of_two()) })
    }
}

impl PiFormat {
    pub(crate) fn tuple_size(self) -> usize {
        if self.guard_bits == 16 { 8 } else { 16 }
    }
}

/// Which of the namespace's formats it has. Bits 6:5 extend the index in NVMe 2.0.
pub(super) fn index_in_use(page: &IdentifyData) -> Result<usize, Nonsense> {
    let flbas = page[offset::FLBAS];
    let index = (flbas & 0x0f) | (flbas & 0x60) >> 1;
    if index > page[offset::NLBAF] { Err("the format in use") } else { Ok(index.into()) }
}

/// Such as `4096+16 B extended, PI type 1, 64-bit guard, tuple last`.
impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { data_size, metadata_size, .. } = self;
        match (metadata_size, self.is_extended) {
            (0, _) => write!(f, "{data_size} B")?,
            (_, true) => write!(f, "{data_size}+{metadata_size} B extended")?,
            (_, false) => write!(f, "{data_size}+{metadata_size} B separate")?,
        }
        let Some(pi) = self.pi else { return Ok(()) };
        write!(f, ", PI type {}, {}-bit guard", pi.pi_type, pi.guard_bits)?;
        if pi.tuple_size() < *metadata_size {
            write!(f, ", tuple {}", if pi.is_first { "first" } else { "last" })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_format_index_has_six_bits_in_both_structures() {
        let (mut page, mut nvm) = ([0; 4096], [0; 4096]);
        page[25..30].copy_from_slice(&[20, 0x31, 0, 0, 0b1010]);
        page[128 + 4 * 17..][..3].copy_from_slice(&[64, 0, 12]);
        nvm[12 + 4 * 17 + 1] = 1;
        let format = Format::decode(&page, Some(&nvm)).unwrap();
        assert_eq!(format.to_string(), "4096+64 B extended, PI type 2, 64-bit guard, tuple first");
    }

    proptest! {
        #![proptest_config(crate::seeded(1024))]

        #[test]
        fn noise_decodes_to_a_sane_format_or_not_at_all(seed: u64, density in 1..=255u8) {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut noise = [0; 4096].map(|_| if random.u8(..) < density { random.u8(..) } else { 0 });
            if random.bool() {
                noise[offset::FLBAS] &= EXTENDED;
                noise[offset::LBAF + 2] %= 20;
                noise[4..8].fill(0);
            }
            if let Ok(NamespaceData { format, .. }) = NamespaceData::decode(&noise, Some(&noise)) {
                prop_assert!((512..=65536).contains(&format.data_size));
                prop_assert!(format.pi.is_none_or(|pi| pi.tuple_size() <= format.metadata_size));
            }
        }
    }
}
