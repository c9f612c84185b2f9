//! Making and checking protection information (§8.3), with 16-bit and 64-bit guards.

use std::fmt;
use std::ops::Range;

use crc_fast::{CrcAlgorithm, checksum};

use super::{Format, PiFormat, Status};

/// The bits of a command's dword 12 (PRINFO).
pub(crate) mod control {
    pub(crate) const CHECK_REFERENCE_TAG: u32 = 1 << 26;
    pub(crate) const CHECK_APPLICATION_TAG: u32 = 1 << 27;
    pub(crate) const CHECK_GUARD: u32 = 1 << 28;
    pub(crate) const BY_DRIVE: u32 = 1 << 29;
}

/// A block with this application tag is not checked. In type 3 its reference tag must be all ones too.
const ESCAPE: u64 = 0xffff;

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
        self.check_bits() != 0
    }

    pub(crate) fn check_bits(&self) -> u32 {
        let bit = |is_set, bit| if is_set { bit } else { 0 };
        bit(self.checks_guard, control::CHECK_GUARD)
            | bit(self.checks_application_tag, control::CHECK_APPLICATION_TAG)
            | bit(self.checks_reference_tag, control::CHECK_REFERENCE_TAG)
    }

    /// A command's dword 15.
    pub(crate) fn tag_dword(&self) -> u32 {
        u32::from(self.application_tag) | u32::from(self.application_tag_mask) << 16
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

/// Where the tuple lies in a block that is followed by its metadata.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tuple {
    format: PiFormat,
    start: usize,
}

impl Tuple {
    pub(crate) fn of(format: &Format) -> Option<Self> {
        let pi = format.pi?;
        let skipped = if pi.is_first { 0 } else { format.metadata_size - pi.tuple_size() };
        Some(Self { format: pi, start: format.data_size + skipped })
    }

    pub(crate) fn bytes(self) -> Range<usize> {
        self.start..self.start + self.format.tuple_size()
    }

    fn bytes_of(self, field: PiField) -> Range<usize> {
        let guard_end = self.start + usize::from(self.format.guard_bits / 8);
        match field {
            PiField::Guard => self.start..guard_end,
            PiField::ApplicationTag => guard_end..guard_end + 2,
            PiField::ReferenceTag => guard_end + 2..self.bytes().end,
        }
    }

    fn due(self, field: PiField, block: &[u8], number: u64, options: &PiOptions) -> u64 {
        match (field, self.format.guard_bits) {
            (PiField::Guard, 16) => checksum(CrcAlgorithm::Crc16T10Dif, &block[..self.start]),
            (PiField::Guard, _) => checksum(CrcAlgorithm::Crc64Nvme, &block[..self.start]),
            (PiField::ApplicationTag, _) => options.application_tag.into(),
            (PiField::ReferenceTag, _) => number & self.format.reference_mask(),
        }
    }

    /// Writes all of the tuple, whatever is checked: another reader may check more.
    pub(crate) fn make(self, block: &mut [u8], number: u64, options: &PiOptions) {
        for field in PiField::ALL {
            let (value, bytes) = (self.due(field, block, number, options), self.bytes_of(field));
            let unused = size_of::<u64>() - bytes.len();
            block[bytes].copy_from_slice(&value.to_be_bytes()[unused..]);
        }
    }

    pub(crate) fn check(
        self,
        block: &[u8],
        number: u64,
        options: &PiOptions,
    ) -> Result<(), PiError> {
        let read = |field| {
            block[self.bytes_of(field)].iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
        };
        if read(PiField::ApplicationTag) == ESCAPE
            && (self.format.pi_type != 3
                || read(PiField::ReferenceTag) == self.format.reference_bits())
        {
            return Ok(());
        }
        let checks = [
            (options.checks_guard, u64::MAX),
            (options.checks_application_tag, options.application_tag_mask.into()),
            (options.checks_reference_tag, self.format.reference_mask()),
        ];
        for (field, (_, mask)) in PiField::ALL.into_iter().zip(checks).filter(|(_, (on, _))| *on) {
            let (expected, found) = (self.due(field, block, number, options), read(field));
            if (expected ^ found) & mask != 0 {
                let (blocks, expected_and_found) = (number..number + 1, Some((expected, found)));
                return Err(PiError { blocks, field, expected_and_found });
            }
        }
        Ok(())
    }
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

    fn tuple(data_size: usize, pi_type: u8, guard_bits: u8) -> Tuple {
        let pi = Some(PiFormat { pi_type, guard_bits, storage_tag_bits: 0, is_first: true });
        Tuple::of(&Format { data_size, metadata_size: 16, is_extended: true, pi }).unwrap()
    }

    /// The guards are the two CRCs' published check values.
    #[test]
    fn a_tuple_is_the_guard_and_both_tags_with_their_high_bytes_first() {
        let made = |guard_bits| {
            let (mut block, tuple) =
                ([&b"123456789"[..], &[0; 16]].concat(), tuple(9, 1, guard_bits));
            tuple.make(&mut block, 0x0102_0304_0506_0708, &ALL_CHECKS);
            block[tuple.bytes()].iter().fold(0, |all, &byte| all << 8 | u128::from(byte))
        };
        assert_eq!(made(16), 0xd0db_beef_0506_0708);
        assert_eq!(made(64), 0xae8b_1486_0a79_9888_beef_0304_0506_0708);
    }

    #[test]
    fn each_wrong_field_is_found_unless_it_is_masked_or_the_block_escapes() {
        for (pi_type, guard_bits) in [(1, 16), (2, 64), (3, 16), (3, 64)] {
            let (mut block, tuple) = (vec![7; 528], tuple(512, pi_type, guard_bits));
            tuple.make(&mut block, 5, &ALL_CHECKS);
            let fault = |block: &[u8], number, application_tag| {
                let options = PiOptions { application_tag, ..ALL_CHECKS };
                tuple.check(block, number, &options).err().map(|error| error.field)
            };
            assert_eq!([fault(&block, 5, 0xbeef), fault(&block, 5, 0x0eef)], [None; 2]);
            assert_eq!(fault(&block, 5, 0xbeee), Some(PiField::ApplicationTag));
            assert_eq!(fault(&block, 6, 0xbeef), (pi_type != 3).then_some(PiField::ReferenceTag));
            block[511] ^= 1;
            assert_eq!(fault(&block, 5, 0xbeef), Some(PiField::Guard));
            block[tuple.bytes_of(PiField::ApplicationTag)].fill(0xff);
            assert_eq!(fault(&block, 5, 0xbeef), (pi_type == 3).then_some(PiField::Guard));
            block[tuple.bytes_of(PiField::ReferenceTag)].fill(0xff);
            assert_eq!(fault(&block, 5, 0xbeef), None);
        }
    }
}
