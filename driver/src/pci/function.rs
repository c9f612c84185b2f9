use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use super::{ChannelRegisters, PciDevice};
use crate::sys::event::EventFd;
use crate::sys::mmio::{Mmio, Register};
use crate::sys::process::base_page_size;
use crate::sys::{open_node, vfio};
use crate::transport::Transport;

const COMMAND_REGISTER: u64 = 0x04;

/// An open PCI function: its first BAR and its configuration space.
pub(crate) struct Function {
    bar: Mmio,
    /// The same BAR again, so that it can be revoked while `bar` resets the controller.
    doorbells: Arc<Mmio>,
    config: File,
    config_offset: u64,
    /// Its `reset` in sysfs. Without one, `config` is a VFIO device.
    reset: Option<PathBuf>,
}

impl Function {
    pub(crate) fn from_sysfs(device: &PciDevice) -> io::Result<Self> {
        // The kernel maps whole pages, which on some machines are larger than a BAR.
        let start = device
            .attribute("resource")
            .and_then(|all| u64::from_str_radix(all.get(2..18)?, 16).ok());
        if start.is_some_and(|start| !start.is_multiple_of(base_page_size() as u64)) {
            let remedy = format!("boot with pci=resource_alignment={}", device.address());
            return Err(io::Error::other(format!("they do not start a page: {remedy}")));
        }
        let bar = open_node(&device.path().join("resource0"))?;
        let mappings = map_twice(&bar, 0, bar.metadata()?.len())?;
        let function = Self::new(mappings, open_node(&device.path().join("config"))?, 0)?;
        // A lent drive's host must forget a killed process's pins and tables before their memory goes.
        ChannelRegisters::open(device)?.iter().try_for_each(ChannelRegisters::close)?;
        Ok(Self { reset: Some(device.path().join("reset")), ..function })
    }

    /// Of a function that is [from VFIO](Self::from_vfio).
    pub(crate) fn vfio_device(&self) -> &File {
        &self.config
    }

    pub(crate) fn from_vfio(device: File) -> io::Result<Self> {
        let (offset, len) = vfio::region(&device, vfio::BAR0_REGION)?;
        let (config_offset, _) = vfio::region(&device, vfio::CONFIG_REGION)?;
        Self::new(map_twice(&device, offset, len)?, device, config_offset)
    }

    /// DMA stays off until the controller is reset: it may still hold a dead process's queues.
    fn new([bar, doorbells]: [Mmio; 2], config: File, config_offset: u64) -> io::Result<Self> {
        let function =
            Self { bar, doorbells: Arc::new(doorbells), config, config_offset, reset: None };
        match function.allow_dma(false) {
            // One that is still in its reset does no DMA.
            Err(error) if error.kind() != io::ErrorKind::NotConnected => Err(error),
            _ => Ok(function),
        }
    }
}

fn map_twice(file: &File, offset: u64, len: u64) -> io::Result<[Mmio; 2]> {
    let len = len.try_into().map_err(io::Error::other)?;
    Ok([Mmio::map(file, offset, len)?, Mmio::map(file, offset, len)?])
}

impl Transport for Function {
    fn read(&self, offset: usize) -> u32 {
        self.bar.read(offset)
    }

    fn write(&self, offset: usize, value: u32) {
        self.bar.write(offset, value);
    }

    fn size(&self) -> usize {
        self.bar.len()
    }

    fn doorbell(&self, offset: usize) -> Option<Register> {
        self.doorbells.register(offset)
    }

    fn revoke_doorbells(&self) {
        // It fails only for want of memory. The reset that follows matters more.
        let _ = self.doorbells.revoke();
    }

    fn command(&self) -> io::Result<u16> {
        let mut bytes = [0; 2];
        self.config.read_exact_at(&mut bytes, self.config_offset + COMMAND_REGISTER)?;
        Ok(u16::from_le_bytes(bytes))
    }

    fn set_command(&self, command: u16) -> io::Result<()> {
        self.config.write_all_at(&command.to_le_bytes(), self.config_offset + COMMAND_REGISTER)
    }

    fn reset_function(&self) -> io::Result<()> {
        self.reset.as_ref().map_or_else(|| vfio::reset(&self.config), |path| fs::write(path, "1"))
    }

    fn vectors(&self) -> u16 {
        let is_vfio = self.reset.is_none();
        if is_vfio { vfio::msix_vectors(&self.config).unwrap_or(0) } else { 0 }
    }

    /// The kernel allocates as many as the first call reaches, and before Linux 6.5 no more.
    fn enable_vectors(&self, count: u16) -> io::Result<()> {
        self.route_vector(count - 1, None)
    }

    fn route_vector(&self, vector: u16, event: Option<&Arc<EventFd>>) -> io::Result<()> {
        vfio::route_msix(&self.config, vector, event.map(|event| event.as_fd()))
    }
}
