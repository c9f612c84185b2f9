//! Identify data (§5.15.2), decoded without trusting a byte of it.

use std::num::NonZero;
use std::time::Duration;

use zerocopy::FromBytes;

use super::retry::RetryDelays;
use super::{Nsid, PAGE};

pub(crate) type IdentifyData = [u8; PAGE];

/// What Identify can return (CNS).
pub(crate) mod structure {
    pub(crate) const NAMESPACE: u8 = 0x00;
    pub(crate) const CONTROLLER: u8 = 0x01;
    pub(crate) const ACTIVE_NAMESPACES: u8 = 0x02;
    pub(crate) const NAMESPACE_DESCRIPTORS: u8 = 0x03;
    /// These two are of one command set. They are from NVMe 2.0, and some older controllers have them.
    pub(crate) const COMMAND_SET_NAMESPACE: u8 = 0x05;
    pub(crate) const COMMAND_SET_LIMITS: u8 = 0x06;
    /// From NVMe 2.0: what holds for a namespace of any command set.
    pub(crate) const INDEPENDENT_NAMESPACE: u8 = 0x08;
}

/// Where the fields lie, under the specification's names.
pub(crate) mod offset {
    pub(crate) const SN: usize = 4;
    pub(crate) const MN: usize = 24;
    pub(crate) const FR: usize = 64;
    pub(crate) const MDTS: usize = 77;
    pub(crate) const RTD3E: usize = 88;
    pub(crate) const CTRATT: usize = 96;
    pub(crate) const CRDT: usize = 128;
    pub(crate) const OACS: usize = 256;
    pub(crate) const LPA: usize = 261;
    pub(crate) const APSTA: usize = 265;
    pub(crate) const HMPRE: usize = 272;
    pub(crate) const HMMIN: usize = 276;
    pub(crate) const HMMINDS: usize = 332;
    pub(crate) const HMMAXD: usize = 336;
    pub(crate) const SQES: usize = 512;
    pub(crate) const CQES: usize = 513;
    pub(crate) const NN: usize = 516;
    pub(crate) const ONCS: usize = 520;
    pub(crate) const FNA: usize = 524;
    pub(crate) const VWC: usize = 525;
    pub(crate) const SGLS: usize = 536;

    pub(crate) const NSZE: usize = 0;
    pub(crate) const NLBAF: usize = 25;
    pub(crate) const FLBAS: usize = 26;
    pub(crate) const DPS: usize = 29;
    pub(crate) const NOIOB: usize = 46;
    pub(crate) const LBAF: usize = 128;

    pub(crate) const NSTAT: usize = 14;

    pub(crate) const ELBAF: usize = 12;

    pub(crate) const ZASL: usize = 0;

    pub(crate) const VSL: usize = 0;
    pub(crate) const WZSL: usize = 1;
    pub(crate) const WUSL: usize = 2;
    pub(crate) const DMRL: usize = 3;
    pub(crate) const DMRSL: usize = 4;
    pub(crate) const DMSL: usize = 8;
}

/// The optional commands (ONCS).
pub(crate) mod optional {
    pub(crate) const COMPARE: u16 = 1 << 0;
    pub(crate) const WRITE_UNCORRECTABLE: u16 = 1 << 1;
    pub(crate) const DATASET_MANAGEMENT: u16 = 1 << 2;
    pub(crate) const WRITE_ZEROES: u16 = 1 << 3;
    pub(crate) const VERIFY: u16 = 1 << 7;
}

pub(crate) const OACS_DOORBELL_BUFFER_CONFIG: u16 = 1 << 8;
pub(crate) const CTRATT_EXTENDED_FORMATS: u32 = 1 << 15;
pub(crate) const CTRATT_PLACEMENT: u32 = 1 << 19;
/// A Dataset Management command has no more.
pub(crate) const MOST_RANGES: usize = 256;
pub(crate) const COMMAND_SET_DESCRIPTOR: u8 = 4;
pub(crate) const NVM_COMMAND_SET: u8 = 0;
pub(crate) const ZONED_COMMAND_SET: u8 = 2;

/// Which field cannot be true.
pub(crate) type Nonsense = &'static str;

pub(super) fn field<T: FromBytes>(page: &IdentifyData, offset: usize) -> T {
    T::read_from_prefix(&page[offset..]).map_or_else(|_| T::new_zeroed(), |(value, _)| value)
}

/// Padded ASCII, with anything that could upset a terminal replaced.
fn text(bytes: &[u8]) -> String {
    let printable = |&byte: &u8| match byte {
        0 => ' ',
        b' '..=b'~' => char::from(byte),
        _ => '?',
    };
    bytes.iter().map(printable).collect::<String>().trim().to_owned()
}

#[derive(Debug, Clone)]
pub(crate) struct ControllerData {
    pub(crate) serial: String,
    pub(crate) model: String,
    pub(crate) firmware: String,
    /// In bytes; `None` is no limit.
    pub(crate) largest_transfer: Option<u64>,
    pub(crate) shutdown_time: Duration,
    pub(crate) highest_nsid: u32,
    pub(crate) has_shadow_doorbells: bool,
    pub(crate) optional_commands: u16,
    pub(crate) has_sgls: bool,
    pub(crate) has_write_cache: bool,
    pub(crate) has_autonomous_power_states: bool,
    /// It has formats with larger guards, for a host that says that it knows them.
    pub(crate) has_extended_formats: bool,
    pub(crate) has_placement: bool,
    pub(crate) retry_delays: RetryDelays,
    pub(crate) host_memory: HostMemoryWish,
}

/// The host memory buffer that a controller asks for. Sizes are in pages.
#[derive(Debug, Clone, Copy)]
pub(crate) struct HostMemoryWish {
    pub(crate) preferred: u32,
    pub(crate) least: u32,
    pub(crate) shortest_range: u32,
    /// 0 is no limit.
    pub(crate) most_ranges: u16,
}

impl ControllerData {
    pub(crate) fn decode(page: &IdentifyData) -> Result<Self, Nonsense> {
        let allows = |sizes: u8, shift| (sizes & 0xf..=sizes >> 4).contains(&shift);
        if !allows(page[offset::SQES], 6) || !allows(page[offset::CQES], 4) {
            return Err("the queue entry sizes");
        }
        let attributes: u32 = field(page, offset::CTRATT);
        Ok(Self {
            serial: text(&page[offset::SN..offset::MN]),
            model: text(&page[offset::MN..offset::FR]),
            firmware: text(&page[offset::FR..][..8]),
            largest_transfer: size_limit(page[offset::MDTS]),
            shutdown_time: Duration::from_micros(field::<u32>(page, offset::RTD3E).into()),
            highest_nsid: field(page, offset::NN),
            has_shadow_doorbells: field::<u16>(page, offset::OACS) & OACS_DOORBELL_BUFFER_CONFIG
                != 0,
            optional_commands: field(page, offset::ONCS),
            has_sgls: page[offset::SGLS] & 0b11 != 0,
            has_write_cache: page[offset::VWC] & 1 != 0,
            has_autonomous_power_states: page[offset::APSTA] & 1 != 0,
            has_extended_formats: attributes & CTRATT_EXTENDED_FORMATS != 0,
            has_placement: attributes & CTRATT_PLACEMENT != 0,
            retry_delays: RetryDelays(field(page, offset::CRDT)),
            host_memory: HostMemoryWish {
                preferred: field(page, offset::HMPRE),
                least: field(page, offset::HMMIN),
                shortest_range: field(page, offset::HMMINDS),
                most_ranges: field(page, offset::HMMAXD),
            },
        })
    }
}

/// In bytes, from a field that gives one as a power of two of pages, and none as 0.
pub(crate) fn size_limit(exponent: u8) -> Option<u64> {
    (1..32).contains(&exponent).then(|| (PAGE as u64) << exponent)
}

/// The most bytes of blocks in each optional command, or `None` where the controller lacks it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CommandLimits {
    pub(crate) compare: Option<u64>,
    pub(crate) verify: Option<u64>,
    pub(crate) write_zeroes: Option<u64>,
    pub(crate) write_uncorrectable: Option<u64>,
    pub(crate) deallocate: Option<DeallocationLimits>,
}

/// What one command may deallocate. A controller may ignore what is beyond.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct DeallocationLimits {
    pub(crate) ranges: usize,
    pub(crate) range_blocks: u32,
    pub(crate) blocks: u64,
}

impl CommandLimits {
    /// `page` has the NVM command set's limits, or zeros. A command with a limit is there even if
    /// `optional_commands` does not list it.
    pub(crate) fn decode(optional_commands: u16, page: &IdentifyData) -> Self {
        let unlimited = |command| (optional_commands & command != 0).then_some(u64::MAX);
        let limit = |at: usize, command| size_limit(page[at]).or(unlimited(command));
        let deallocate = DeallocationLimits {
            ranges: NonZero::new(page[offset::DMRL]).map_or(MOST_RANGES, |most| most.get().into()),
            range_blocks: NonZero::new(field(page, offset::DMRSL)).map_or(u32::MAX, NonZero::get),
            blocks: NonZero::new(field(page, offset::DMSL)).map_or(u64::MAX, NonZero::get),
        };
        Self {
            compare: unlimited(optional::COMPARE),
            verify: limit(offset::VSL, optional::VERIFY),
            write_zeroes: limit(offset::WZSL, optional::WRITE_ZEROES),
            write_uncorrectable: limit(offset::WUSL, optional::WRITE_UNCORRECTABLE),
            deallocate: unlimited(optional::DATASET_MANAGEMENT).map(|_| deallocate),
        }
    }
}

/// Where the log of commands' effects says whether there is an I/O command.
pub(crate) fn effects_offset(opcode: u8) -> usize {
    1024 + 4 * usize::from(opcode)
}

/// From a namespace's independent data: whether it can take I/O yet.
pub(crate) fn is_ready(page: &IdentifyData) -> bool {
    page[offset::NSTAT] & 1 != 0
}

/// One page of the active namespace list, which holds those above `after` in rising order.
pub(crate) fn active_namespaces(page: &IdentifyData, after: u32) -> Result<Vec<Nsid>, Nonsense> {
    let ids = (0..PAGE).step_by(4).map(|offset| field(page, offset));
    let ids: Vec<Nsid> = ids.map_while(Nsid::new).collect();
    let rises =
        ids.first().is_none_or(|first| first.get() > after) && ids.is_sorted_by(|a, b| a < b);
    if rises { Ok(ids) } else { Err("the list of namespaces") }
}

/// The command set named in a namespace's descriptor list. Without one, it is NVM.
pub(crate) fn command_set(page: &IdentifyData) -> u8 {
    let mut rest = &page[..];
    while let [kind, len @ 1..=u8::MAX, _, _, value @ ..] = rest {
        match (*kind, value.split_at_checked(usize::from(*len))) {
            (COMMAND_SET_DESCRIPTOR, Some((value, _))) => return value[0],
            (_, Some((_, next))) => rest = next,
            (_, None) => break,
        }
    }
    NVM_COMMAND_SET
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn page(fields: &[(usize, &[u8])]) -> IdentifyData {
        let mut page = [0; PAGE];
        for (offset, bytes) in fields {
            page[*offset..][..bytes.len()].copy_from_slice(bytes);
        }
        page
    }

    #[test]
    fn the_command_set_follows_other_descriptors() {
        assert_eq!(command_set(&page(&[(0, &[3, 16]), (20, &[4, 1, 0, 0, 2])])), ZONED_COMMAND_SET);
        assert_eq!(command_set(&page(&[(0, &[3, 16])])), NVM_COMMAND_SET);
    }

    #[test]
    fn a_list_that_does_not_rise_is_nonsense() {
        let list = page(&[(0, &[2]), (4, &[7])]);
        assert_eq!(active_namespaces(&list, 0).unwrap().len(), 2);
        assert!(active_namespaces(&list, 2).is_err());
        assert!(active_namespaces(&page(&[(0, &[2]), (4, &[2])]), 0).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded(2048))]

        #[test]
        fn noise_decodes_to_sane_values_or_not_at_all(seed: u64, density in 1..=255u8) {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut noise = [0; PAGE].map(|_| if random.u8(..) < density { random.u8(..) } else { 0 });
            if random.bool() {
                noise[offset::SQES..][..2].copy_from_slice(&[0x66, 0x44]);
            }
            if let Ok(controller) = ControllerData::decode(&noise) {
                prop_assert!(controller.largest_transfer.is_none_or(|bytes| bytes >= 8192));
                prop_assert!(controller.model.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
            }
            prop_assert!(active_namespaces(&noise, 0).unwrap_or_default().is_sorted());
            let limits = CommandLimits::decode(u16::MAX, &noise).deallocate.unwrap();
            prop_assert!(limits.ranges > 0 && limits.range_blocks > 0 && limits.blocks > 0);
            prop_assert!(command_set(&noise) == 0 || noise.contains(&COMMAND_SET_DESCRIPTOR));
        }
    }
}
