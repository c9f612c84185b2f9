//! The configuration space that the guest sees. Of the drive's own it has the IDs, and nothing that
//! could harm the host.
//!
//! It offers no interrupts, so the guest kernel's driver gives the drive up at once.

use nvfio_driver::lending::channel::{CAPABILITY, CAPABILITY_OFFSET};
use nvfio_driver::pci::PciDevice;

pub(crate) const SIZE: usize = 256;
const COMMAND: usize = 0x04;
const MEMORY_SPACE: u8 = 1 << 1;
const BUS_MASTER: u8 = 1 << 2;

pub(crate) struct ConfigSpace([u8; SIZE]);

impl ConfigSpace {
    pub(crate) fn of(device: &PciDevice) -> Self {
        let mut bytes = [0; SIZE];
        for (name, offset, len) in [
            ("vendor", 0x00, 2),
            ("device", 0x02, 2),
            ("revision", 0x08, 1),
            ("class", 0x09, 3),
            ("subsystem_vendor", 0x2c, 2),
            ("subsystem_device", 0x2e, 2),
        ] {
            let value =
                device.attribute(name).and_then(|hex| u32::from_str_radix(hex.get(2..)?, 16).ok());
            bytes[offset..][..len].copy_from_slice(&value.unwrap_or(0).to_le_bytes()[..len]);
        }
        bytes[0x06] = 1 << 4; // It has capabilities.
        bytes[0x10] = 0b100; // BAR0 is 64-bit memory. QEMU keeps the addresses.
        bytes[0x34] = CAPABILITY_OFFSET;
        bytes[CAPABILITY_OFFSET.into()..][..CAPABILITY.len()].copy_from_slice(&CAPABILITY);
        Self(bytes)
    }

    pub(crate) fn read(&self, offset: usize, data: &mut [u8]) {
        data.iter_mut().zip(self.0.iter().skip(offset)).for_each(|(to, from)| *to = *from);
    }

    /// If that wrote the command register: whether the drive may now do DMA.
    pub(crate) fn write(&mut self, offset: usize, data: &[u8]) -> Option<bool> {
        self.0[COMMAND] = data.get(COMMAND.checked_sub(offset)?)? & (MEMORY_SPACE | BUS_MASTER);
        Some(self.0[COMMAND] & BUS_MASTER != 0)
    }

    pub(crate) fn reset(&mut self) {
        self.0[COMMAND] = 0;
    }
}
