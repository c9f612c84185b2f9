//! Drives that need more than the specification says. The facts are from Linux's
//! `drivers/nvme/host/pci.c` and SPDK's `lib/nvme/nvme_quirks.c`.

use std::time::Duration;

use crate::pci::PciId;

const APPLE: u16 = 0x106b;
const HUAWEI: u16 = 0x19e5;
const INTEL: u16 = 0x8086;
const SAMSUNG: u16 = 0x144d;

/// Vendors, each with some of its devices.
type DeviceIds = &'static [(u16, &'static [u16])];

const INTEL_DATA_CENTRE: DeviceIds = &[(INTEL, &[0x0953, 0x0a53, 0x0a54, 0x0a55, 0x0b60])];
const SAMSUNG_PM1725: DeviceIds = &[(SAMSUNG, &[0xa821, 0xa822])];
const SLOW_TO_RESET: DeviceIds = &[
    (SAMSUNG, &[0xa821, 0xa822, 0xa826]),
    (0x1bb1, &[0x0100]),
    (0x1c58, &[0x0003, 0x0023]),
    (0x1c5f, &[0x0540]),
];
const BROKEN_WRITE_ZEROES: DeviceIds = &[
    (INTEL, &[0x5845, 0xf1a5]),
    (SAMSUNG, &[0xa809, 0xa80b, 0xa822]),
    (0x15b7, &[0x2001]),
    (0x1987, &[0x5019, 0x5021]),
    (0x1c5c, &[0x1504, 0x1d59]),
    (0x1cc4, &[0x6302, 0x6303]),
    (0x1d97, &[0x2263]),
    (0x2646, &[0x5016, 0x5018, 0x501a, 0x501b, 0x501e, 0x502f]),
];

#[derive(Debug, Clone, Copy)]
pub(in crate::nvme) struct Quirks {
    /// How long it must be left alone after a reset, before the ready bit is read.
    pub(super) reset_pause: Duration,
    /// Its queue entries or command identifiers are not the standard's.
    pub(super) has_odd_queues: bool,
    /// It is slow when a command crosses a multiple of its largest transfer.
    pub(super) is_striped: bool,
    /// It is many times slower with fewer entries in a queue than this.
    pub(in crate::nvme) smallest_fast_queue: usize,
    /// The entries that a queue can have, if the drive reports none.
    pub(super) unreported_queue: Option<u16>,
    /// It claims these two, and they do not work.
    pub(super) has_broken_sgls: bool,
    pub(super) has_broken_write_zeroes: bool,
}

impl Quirks {
    pub(super) fn of(PciId { vendor, device }: PciId) -> Self {
        let is_among = |drives: DeviceIds| {
            drives.iter().any(|(maker, devices)| *maker == vendor && devices.contains(&device))
        };
        Self {
            reset_pause: Duration::from_millis(if is_among(SLOW_TO_RESET) { 2300 } else { 0 }),
            has_odd_queues: vendor == APPLE,
            is_striped: is_among(INTEL_DATA_CENTRE),
            smallest_fast_queue: if is_among(INTEL_DATA_CENTRE) { 1024 } else { 0 },
            unreported_queue: is_among(SAMSUNG_PM1725).then_some(64),
            has_broken_sgls: vendor == HUAWEI,
            has_broken_write_zeroes: is_among(BROKEN_WRITE_ZEROES),
        }
    }
}
