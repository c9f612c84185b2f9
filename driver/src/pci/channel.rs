//! The pin channel's capability and registers, as a guest sees them.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::PciDevice;
use crate::pin_channel::{BAR, CAPABILITY, CAPABILITY_OFFSET, VERSION, register};
use crate::sys::mmio::Mmio;
use crate::sys::open_node;

impl PciDevice {
    /// Whether this machine is a guest, and has the drive from `nvfio lend`. Only root can tell.
    pub fn is_lent(&self) -> bool {
        self.channel_version().is_some()
    }

    fn channel_bar(&self) -> PathBuf {
        self.path().join(format!("resource{BAR}"))
    }

    fn channel_version(&self) -> Option<u8> {
        // First, since reading the configuration space wakes a drive that sleeps.
        self.channel_bar().exists().then_some(())?;
        let mut found = [0; CAPABILITY.len()];
        let config = File::open(self.path().join("config")).ok()?;
        config.read_exact_at(&mut found, CAPABILITY_OFFSET.into()).ok()?;
        (found[0] == CAPABILITY[0] && found[4..] == CAPABILITY[4..]).then_some(found[3])
    }
}

pub(crate) struct ChannelRegisters(Mmio);

impl ChannelRegisters {
    /// `None` unless the drive is lent.
    pub(crate) fn open(device: &PciDevice) -> io::Result<Option<Self>> {
        match device.channel_version() {
            None => Ok(None),
            Some(VERSION) => {
                let bar = open_node(&device.channel_bar())?;
                let len = bar.metadata()?.len().try_into().map_err(io::Error::other)?;
                Ok(Some(Self(Mmio::map(&bar, 0, len)?)))
            }
            Some(other) => Err(io::Error::other(format!(
                "its host has version {other} of the pin channel, and this nvfio has {VERSION}: \
                 install the same release on both"
            ))),
        }
    }

    pub(crate) fn set_mailbox(&self, address: u64) {
        self.0.write(register::MAILBOX_LOW, (address & 0xffff_ffff) as u32);
        self.0.write(register::MAILBOX_HIGH, (address >> 32) as u32);
    }

    pub(crate) fn serve(&self) -> io::Result<()> {
        self.trap(register::SERVE)
    }

    pub(crate) fn close(&self) -> io::Result<()> {
        self.trap(register::CLOSE)
    }

    fn trap(&self, register: usize) -> io::Result<()> {
        if self.0.read(register) == 0 { Ok(()) } else { Err(no_answer()) }
    }
}

pub(crate) fn no_answer() -> io::Error {
    io::Error::other("the drive's host does not answer: see whether nvfio lend still runs there")
}
