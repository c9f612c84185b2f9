//! Identify data (§5.15.2), decoded without trusting a byte of it.

use std::time::Duration;

use zerocopy::FromBytes;

use super::{Nsid, PAGE};

pub(crate) type Page = [u8; PAGE];

/// What Identify can return (CNS).
pub(crate) mod structure {
    pub(crate) const NAMESPACE: u8 = 0x00;
    pub(crate) const CONTROLLER: u8 = 0x01;
    pub(crate) const ACTIVE_NAMESPACES: u8 = 0x02;
    pub(crate) const NAMESPACE_DESCRIPTORS: u8 = 0x03;
    /// From NVMe 2.0, and offered by some older controllers.
    pub(crate) const NVM_COMMAND_SET_LIMITS: u8 = 0x06;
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
    pub(crate) const CRDT: usize = 128;
    pub(crate) const OACS: usize = 256;
    pub(crate) const HMPRE: usize = 272;
    pub(crate) const HMMIN: usize = 276;
    pub(crate) const HMMINDS: usize = 332;
    pub(crate) const HMMAXD: usize = 336;
    pub(crate) const SQES: usize = 512;
    pub(crate) const CQES: usize = 513;
    pub(crate) const NN: usize = 516;
    pub(crate) const ONCS: usize = 520;

    pub(crate) const NSZE: usize = 0;
    pub(crate) const NLBAF: usize = 25;
    pub(crate) const FLBAS: usize = 26;
    pub(crate) const NOIOB: usize = 46;
    pub(crate) const LBAF: usize = 128;

    pub(crate) const NSTAT: usize = 14;

    pub(crate) const DMRSL: usize = 4;
    pub(crate) const DMSL: usize = 8;
}

const RETRY_DELAY_UNIT: Duration = Duration::from_millis(100);
const OACS_DOORBELL_BUFFER_CONFIG: u16 = 1 << 8;
pub(crate) const ONCS_DATASET_MANAGEMENT: u16 = 1 << 2;
pub(crate) const COMMAND_SET_DESCRIPTOR: u8 = 4;
pub(crate) const NVM_COMMAND_SET: u8 = 0;
pub(crate) const ZONED_COMMAND_SET: u8 = 2;

/// Which field cannot be true.
pub(crate) type Nonsense = &'static str;

fn field<T: FromBytes>(page: &Page, offset: usize) -> T {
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
    pub(crate) has_deallocate: bool,
    /// By a completion's retry delay, of which 0 is none.
    pub(crate) retry_delays: [Duration; 4],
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
    pub(crate) fn decode(page: &Page) -> Result<Self, Nonsense> {
        let allows = |sizes: u8, shift| (sizes & 0xf..=sizes >> 4).contains(&shift);
        if !allows(page[offset::SQES], 6) || !allows(page[offset::CQES], 4) {
            return Err("the queue entry sizes");
        }
        let mdts = u32::from(page[offset::MDTS]);
        let [first, second, third]: [u16; 3] = field(page, offset::CRDT);
        Ok(Self {
            serial: text(&page[offset::SN..offset::MN]),
            model: text(&page[offset::MN..offset::FR]),
            firmware: text(&page[offset::FR..][..8]),
            largest_transfer: (1..32).contains(&mdts).then(|| (PAGE as u64) << mdts),
            shutdown_time: Duration::from_micros(field::<u32>(page, offset::RTD3E).into()),
            highest_nsid: field(page, offset::NN),
            has_shadow_doorbells: field::<u16>(page, offset::OACS) & OACS_DOORBELL_BUFFER_CONFIG
                != 0,
            has_deallocate: field::<u16>(page, offset::ONCS) & ONCS_DATASET_MANAGEMENT != 0,
            retry_delays: [0, first, second, third]
                .map(|units| RETRY_DELAY_UNIT * u32::from(units)),
            host_memory: HostMemoryWish {
                preferred: field(page, offset::HMPRE),
                least: field(page, offset::HMMIN),
                shortest_range: field(page, offset::HMMINDS),
                most_ranges: field(page, offset::HMMAXD),
            },
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct NamespaceData {
    pub(crate) bytes: u64,
    pub(crate) block_shift: u32,
    pub(crate) metadata_bytes: u16,
    /// Reads and writes are fastest if they cross no multiple of these bytes, a power of two.
    pub(crate) boundary: Option<u64>,
}

impl NamespaceData {
    /// `None` for a namespace that is not active.
    pub(crate) fn decode(page: &Page) -> Result<Option<Self>, Nonsense> {
        let blocks: u64 = field(page, offset::NSZE);
        if blocks == 0 {
            return Ok(None);
        }
        // Bits 6:5 extend the index in NVMe 2.0.
        let flbas = page[offset::FLBAS];
        let index = (flbas & 0x0f) | (flbas & 0x60) >> 1;
        if index > page[offset::NLBAF] {
            return Err("the format in use");
        }
        let format = offset::LBAF + 4 * usize::from(index);
        let block_shift = u32::from(page[format + 2]);
        if !(9..=16).contains(&block_shift) {
            return Err("the block size");
        }
        let bytes = blocks.checked_mul(1 << block_shift).filter(|&bytes| bytes < 1 << 63);
        let bytes = bytes.ok_or("the namespace's size")?;
        // Linux ignores one that is no power of two, too.
        let boundary = Some(u64::from(field::<u16>(page, offset::NOIOB)) << block_shift);
        let boundary = boundary.filter(|bytes| bytes.is_power_of_two());
        Ok(Some(Self { bytes, block_shift, metadata_bytes: field(page, format), boundary }))
    }
}

/// From a namespace's independent data: whether it can take I/O yet.
pub(crate) fn is_ready(page: &Page) -> bool {
    page[offset::NSTAT] & 1 != 0
}

/// One page of the active namespace list, which holds those above `after` in rising order.
pub(crate) fn active_namespaces(page: &Page, after: u32) -> Result<Vec<Nsid>, Nonsense> {
    let ids = (0..PAGE).step_by(4).map(|offset| field(page, offset));
    let ids: Vec<Nsid> = ids.map_while(Nsid::new).collect();
    let rises =
        ids.first().is_none_or(|first| first.get() > after) && ids.is_sorted_by(|a, b| a < b);
    if rises { Ok(ids) } else { Err("the list of namespaces") }
}

/// The command set named in a namespace's descriptor list. Without one, it is NVM.
pub(crate) fn command_set(page: &Page) -> u8 {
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

/// The most blocks that one range may deallocate. A controller may ignore those beyond.
pub(crate) fn largest_deallocation(page: &Page) -> u32 {
    let per_command = u32::try_from(field::<u64>(page, offset::DMSL)).unwrap_or(0);
    let limits = [field(page, offset::DMRSL), per_command];
    limits.into_iter().filter(|&limit| limit != 0).min().unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn page(fields: &[(usize, &[u8])]) -> Page {
        let mut page = [0; PAGE];
        for (offset, bytes) in fields {
            page[*offset..][..bytes.len()].copy_from_slice(bytes);
        }
        page
    }

    #[test]
    fn the_format_index_has_six_bits() {
        let data = page(&[(0, &[10]), (25, &[20, 0x21]), (128 + 4 * 17, &[8, 0, 12])]);
        let expected =
            NamespaceData { bytes: 40960, block_shift: 12, metadata_bytes: 8, boundary: None };
        assert_eq!(NamespaceData::decode(&data), Ok(Some(expected)));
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
                noise[offset::FLBAS] = 0;
                noise[offset::LBAF + 2] %= 20;
            }
            if let Ok(controller) = ControllerData::decode(&noise) {
                prop_assert!(controller.largest_transfer.is_none_or(|bytes| bytes >= 8192));
                prop_assert!(controller.model.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
            }
            if let Ok(Some(namespace)) = NamespaceData::decode(&noise) {
                prop_assert!((9..=16).contains(&namespace.block_shift));
                prop_assert!(namespace.bytes >> namespace.block_shift > 0);
            }
            prop_assert!(active_namespaces(&noise, 0).unwrap_or_default().is_sorted());
            prop_assert!(largest_deallocation(&noise) > 0);
            prop_assert!(command_set(&noise) == 0 || noise.contains(&COMMAND_SET_DESCRIPTOR));
        }
    }
}
