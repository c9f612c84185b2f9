//! Drives that need more than the specification says. The facts are from Linux's
//! `drivers/nvme/host/pci.c`.

use std::time::Duration;

use crate::pci::PciDevice;

/// Vendor and device IDs of the drives that must be left alone for a while after a reset.
const SLOW_TO_RESET: [(&str, &str); 6] = [
    ("0x144d", "0xa821"),
    ("0x144d", "0xa822"),
    ("0x1bb1", "0x0100"),
    ("0x1c58", "0x0003"),
    ("0x1c58", "0x0023"),
    ("0x1c5f", "0x0540"),
];
/// Those that are slow when a command crosses a multiple of their largest transfer.
const STRIPED: [(&str, &str); 4] =
    [("0x8086", "0x0953"), ("0x8086", "0x0a53"), ("0x8086", "0x0a54"), ("0x8086", "0x0a55")];
const RESET_PAUSE: Duration = Duration::from_millis(2300);
const APPLE: &str = "0x106b";

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Quirks {
    /// Before the ready bit may be read.
    pub(super) reset_pause: Duration,
    /// Its queue entries or command identifiers are not the standard's.
    pub(super) has_odd_queues: bool,
    pub(super) is_striped: bool,
}

impl Quirks {
    pub(super) fn of(device: &PciDevice) -> Self {
        let [vendor, model] =
            ["vendor", "device"].map(|id| device.attribute(id).unwrap_or_default());
        let is_slow = SLOW_TO_RESET.contains(&(&vendor, &model));
        Self {
            reset_pause: if is_slow { RESET_PAUSE } else { Duration::ZERO },
            has_odd_queues: vendor == APPLE,
            is_striped: STRIPED.contains(&(&vendor, &model)),
        }
    }
}
