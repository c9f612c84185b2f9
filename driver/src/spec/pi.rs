//! Making and checking protection information (§8.3), with 16-bit and 64-bit guards.

use std::fmt;
use std::ops::Range;

use crc_fast::{CrcAlgorithm, Digest, checksum};

use super::command::Control;
use super::{Format, PiFormat, Status};

/// A block with this application tag is not checked. In type 3 its reference tag must be all ones too.
const ESCAPE: u16 = 0xffff;

/// How a queue treats protection information, on the namespaces that have it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct PiOptions {
    /// The drive makes each block's tuple (PRACT), which is the default. Otherwise the driver makes
    /// it, and repeats the drive's checks on what it reads.
    pub by_drive: bool,
    /// Whether the guard is checked.
    pub checks_guard: bool,
    /// Whether the application tag is.
    pub checks_application_tag: bool,
    /// Whether the reference tag is, which is the low bits of the block's number.
    pub checks_reference_tag: bool,
    /// What is written and expected there; by default 0x1234.
    pub application_tag: u16,
    /// The bits of it that are compared; by default all.
    pub application_tag_mask: u16,
}

impl Default for PiOptions {
    fn default() -> Self {
        Self {
            by_drive: true,
            checks_guard: false,
            checks_application_tag: false,
            checks_reference_tag: false,
            application_tag: 0x1234,
            application_tag_mask: u16::MAX,
        }
    }
}

impl PiOptions {
    /// Whether any field is checked.
    pub fn checks_any(&self) -> bool {
        self.checks_guard || self.checks_application_tag || self.checks_reference_tag
    }

    /// Has a command's drive make the same checks.
    pub(crate) fn checks(&self) -> Control {
        Control::new()
            .with_prchk_guard(self.checks_guard)
            .with_prchk_application_tag(self.checks_application_tag)
            .with_prchk_reference_tag(self.checks_reference_tag)
    }
}

/// A part of the tuple.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "they are the specification's names")]
pub enum PiField {
    Guard,
    ApplicationTag,
    ReferenceTag,
}

impl PiField {
    const ALL: [Self; 3] = [Self::Guard, Self::ApplicationTag, Self::ReferenceTag];

    /// With which a drive reports that its check of this has failed.
    pub(crate) fn status(self) -> Status {
        match self {
            Self::Guard => Status::GUARD_CHECK_ERROR,
            Self::ApplicationTag => Status::APPLICATION_TAG_CHECK_ERROR,
            Self::ReferenceTag => Status::REFERENCE_TAG_CHECK_ERROR,
        }
    }

    pub(crate) fn reported_by(status: Status) -> Option<Self> {
        Self::ALL.into_iter().find(|field| field.status() == status)
    }
}

/// A check of protection information that has failed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PiError {
    /// The block that is wrong. Several if the drive reported it, and a second read did not find it.
    pub blocks: Range<u64>,
    /// What is wrong with it.
    pub field: PiField,
    /// What the field should hold and what it does, if that is known.
    pub expected_and_found: Option<(u64, u64)>,
}

impl fmt::Display for PiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, last) = (self.blocks.start, self.blocks.end - 1);
        let field = match self.field {
            PiField::Guard => "guard",
            PiField::ApplicationTag => "application tag",
            PiField::ReferenceTag => "reference tag",
        };
        if first == last {
            write!(f, "block {first} has a wrong {field}")?;
        } else {
            write!(f, "one of the blocks {first} to {last} has a wrong {field}")?;
        }
        match self.expected_and_found {
            Some((expected, found)) => write!(f, ": {found:#x}, where {expected:#x} is due"),
            None => write!(f, ", says the drive"),
        }
    }
}

impl std::error::Error for PiError {}

impl PiFormat {
    pub(crate) fn is_supported(self) -> bool {
        matches!(self.guard_bits, 16 | 64) && self.storage_tag_bits == 0
    }

    /// The bits of a block's number that make its reference tag.
    pub(crate) fn reference_mask(self) -> u64 {
        if self.pi_type == 3 { 0 } else { self.reference_bits() }
    }

    fn reference_bits(self) -> u64 {
        if self.guard_bits == 16 { (1 << 32) - 1 } else { (1 << 48) - 1 }
    }
}

/// One block's protection information.
#[derive(Clone, Copy)]
struct Tuple {
    guard: u64,
    application_tag: u16,
    reference_tag: u64,
}

/// Makes and checks the tuples of one format. Each is in its block's metadata, high bytes first.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tuples {
    format: PiFormat,
    /// The bytes of metadata before the tuple, which the guard covers too.
    start: usize,
    reference_mask: u64,
}

impl Tuples {
    pub(crate) fn of(format: &Format) -> Option<Self> {
        let pi = format.pi?;
        let start = if pi.is_first { 0 } else { format.metadata_size - pi.tuple_size() };
        Some(Self { format: pi, start, reference_mask: pi.reference_mask() })
    }

    /// Where in the metadata the tuple lies.
    pub(crate) fn bytes(&self) -> Range<usize> {
        self.start..self.start + self.format.tuple_size()
    }

    #[inline(always)]
    fn guard(&self, data: &[u8], metadata: &[u8]) -> u64 {
        use CrcAlgorithm::{Crc16T10Dif, Crc64Nvme};
        match (self.start, self.format.guard_bits) {
            (0, 16) => checksum(Crc16T10Dif, data),
            (0, _) => checksum(Crc64Nvme, data),
            (_, 16) => checksum_of_both(Crc16T10Dif, data, &metadata[..self.start]),
            (_, _) => checksum_of_both(Crc64Nvme, data, &metadata[..self.start]),
        }
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "each cast takes one field")]
    fn read(&self, metadata: &[u8]) -> Tuple {
        let bytes = &metadata[self.start..];
        if self.format.guard_bits == 16 {
            let bits = u64::from_be_bytes(*bytes.first_chunk().expect("the format has room"));
            Tuple {
                guard: bits >> 48,
                application_tag: (bits >> 32) as u16,
                reference_tag: (bits as u32).into(),
            }
        } else {
            let bits = u128::from_be_bytes(*bytes.first_chunk().expect("the format has room"));
            Tuple {
                guard: (bits >> 64) as u64,
                application_tag: (bits >> 48) as u16,
                reference_tag: bits as u64 & self.format.reference_bits(),
            }
        }
    }

    /// Writes all of the tuple of block `number`, whatever is checked: another reader may check more.
    #[inline(always)]
    pub(crate) fn make(&self, data: &[u8], metadata: &mut [u8], number: u64, options: &PiOptions) {
        let (guard, reference_tag) = (self.guard(data, metadata), number & self.reference_mask);
        let (application_tag, bytes) =
            (u64::from(options.application_tag), &mut metadata[self.start..]);
        if self.format.guard_bits == 16 {
            let bits = guard << 48 | application_tag << 32 | reference_tag;
            bytes[..8].copy_from_slice(&bits.to_be_bytes());
        } else {
            let bits = u128::from(guard) << 64 | u128::from(application_tag << 48 | reference_tag);
            bytes[..16].copy_from_slice(&bits.to_be_bytes());
        }
    }

    #[inline(always)]
    pub(crate) fn check(
        &self,
        data: &[u8],
        metadata: &[u8],
        number: u64,
        options: &PiOptions,
    ) -> Result<(), PiError> {
        let found = self.read(metadata);
        if found.application_tag == ESCAPE
            && (self.format.pi_type != 3 || found.reference_tag == self.format.reference_bits())
        {
            return Ok(());
        }
        let compare = |field, expected: u64, found: u64, mask: u64| {
            let (blocks, expected_and_found) = (number..number + 1, Some((expected, found)));
            let is_right = (expected ^ found) & mask == 0;
            if is_right { Ok(()) } else { Err(PiError { blocks, field, expected_and_found }) }
        };
        if options.checks_guard {
            compare(PiField::Guard, self.guard(data, metadata), found.guard, u64::MAX)?;
        }
        if options.checks_application_tag {
            let (expected, mask) = (options.application_tag.into(), options.application_tag_mask);
            compare(PiField::ApplicationTag, expected, found.application_tag.into(), mask.into())?;
        }
        if options.checks_reference_tag {
            let mask = self.reference_mask;
            compare(PiField::ReferenceTag, number & mask, found.reference_tag, mask)?;
        }
        Ok(())
    }
}

#[inline(never)]
fn checksum_of_both(algorithm: CrcAlgorithm, data: &[u8], metadata: &[u8]) -> u64 {
    let mut digest = Digest::new(algorithm);
    digest.update(data);
    digest.update(metadata);
    digest.finalize()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL_CHECKS: PiOptions = PiOptions {
        by_drive: false,
        checks_guard: true,
        checks_application_tag: true,
        checks_reference_tag: true,
        application_tag: 0xbeef,
        application_tag_mask: 0x0fff,
    };

    fn tuples(pi_type: u8, guard_bits: u8, is_first: bool) -> Tuples {
        let pi = Some(PiFormat { pi_type, guard_bits, storage_tag_bits: 0, is_first });
        Tuples::of(&Format { data_size: 512, metadata_size: 20, is_extended: true, pi }).unwrap()
    }

    /// The guards are the two CRCs' published check values.
    #[test]
    fn a_tuple_is_the_guard_and_both_tags_with_their_high_bytes_first() {
        let made = |guard_bits, data: &[u8]| {
            let tuples = tuples(1, guard_bits, data.len() == 9);
            let mut metadata = [&b"6789"[..], &[0; 16]].concat();
            tuples.make(data, &mut metadata, 0x0102_0304_0506_0708, &ALL_CHECKS);
            metadata[tuples.bytes()].iter().fold(0, |all, &byte| all << 8 | u128::from(byte))
        };
        assert_eq!(made(16, b"123456789"), 0xd0db_beef_0506_0708);
        // The guard goes on over the metadata before the tuple.
        for data in [&b"123456789"[..], b"12345"] {
            assert_eq!(made(64, data), 0xae8b_1486_0a79_9888_beef_0304_0506_0708);
        }
    }

    #[test]
    fn each_wrong_field_is_found_unless_it_is_masked_or_the_block_escapes() {
        for (pi_type, guard_bits) in [(1, 16), (2, 64), (3, 16), (3, 64)] {
            let (mut data, mut metadata) = ([7; 512], [7; 20]);
            let tuples = tuples(pi_type, guard_bits, true);
            tuples.make(&data, &mut metadata, 5, &ALL_CHECKS);
            let fault = |data: &[u8], metadata: &[u8], number, application_tag| {
                let options = PiOptions { application_tag, ..ALL_CHECKS };
                tuples.check(data, metadata, number, &options).err().map(|error| error.field)
            };
            assert_eq!([0xbeef, 0x0eef].map(|tag| fault(&data, &metadata, 5, tag)), [None; 2]);
            assert_eq!(fault(&data, &metadata, 5, 0xbeee), Some(PiField::ApplicationTag));
            let wrong_reference = (pi_type != 3).then_some(PiField::ReferenceTag);
            assert_eq!(fault(&data, &metadata, 6, 0xbeef), wrong_reference);
            data[511] ^= 1;
            assert_eq!(fault(&data, &metadata, 5, 0xbeef), Some(PiField::Guard));
            let tags = usize::from(guard_bits / 8);
            metadata[tags..][..2].fill(0xff);
            assert_eq!(
                fault(&data, &metadata, 5, 0xbeef),
                (pi_type == 3).then_some(PiField::Guard)
            );
            metadata[tags..].fill(0xff);
            assert_eq!(fault(&data, &metadata, 5, 0xbeef), None);
        }
    }
}
