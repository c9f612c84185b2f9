//! The drive as a vfio-user device: its own registers, which QEMU maps straight into the guest, the
//! pin channel's, and a configuration space.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nvfio_driver::lending::channel::BAR;
use vfio_user::{
    DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerBackend, ServerRegion, SparseArea,
};

use crate::config_space::{self, ConfigSpace};
use crate::service::Service;

// From <linux/vfio.h>.
const CONFIG_REGION: u32 = 7;
const REGIONS: u32 = 9;
const INTERRUPT_KINDS: u32 = 5;
const READ_WRITE: u32 = 0b011;
const MMAP: u32 = 0b100;

/// A page of any guest.
const CHANNEL_BAR_SIZE: u64 = 64 << 10;

pub(crate) struct LentFunction {
    pub(crate) service: Arc<Service>,
    pub(crate) config: ConfigSpace,
    /// The VFIO device, and where in it the drive's registers lie.
    pub(crate) registers: (File, Range<u64>),
    /// A virtual machine has connected, and not just something that looks at the socket.
    pub(crate) is_attached: Arc<AtomicBool>,
}

impl LentFunction {
    /// Serves until a virtual machine has come and gone, or the listener is shut down.
    pub(crate) fn serve(mut self, listener: OwnedFd) -> Result<(), vfio_user::Error> {
        let no_interrupts = (0..INTERRUPT_KINDS).map(|index| IrqInfo { index, flags: 0, count: 0 });
        let regions = (0..REGIONS).map(|index| self.region(index)).collect();
        let server = Server::from_owned_fd(listener, true, no_interrupts.collect(), regions);
        loop {
            match server.run(&mut self) {
                // A machine that is killed breaks off in any way.
                _ if self.is_attached.load(Ordering::Relaxed) => return Ok(()),
                Err(error @ vfio_user::Error::SocketAccept(_)) => return Err(error),
                _ => {}
            }
        }
    }

    fn region(&self, index: u32) -> ServerRegion {
        let mut region = ServerRegion {
            region_info: Default::default(),
            sparse_areas: Vec::new(),
            mmap_fd: None,
        };
        let (info, (device, bytes)) = (&mut region.region_info, &self.registers);
        (info.index, info.argsz) = (index, size_of_val(info).try_into().unwrap_or(0));
        (info.size, info.flags) = match index {
            0 => (bytes.end - bytes.start, READ_WRITE | MMAP),
            BAR => (CHANNEL_BAR_SIZE, READ_WRITE),
            CONFIG_REGION => (config_space::SIZE as u64, READ_WRITE),
            _ => (0, 0),
        };
        if index == 0 {
            // The library passes a descriptor on only with a list of areas.
            let mut all = SparseArea { area: Default::default() };
            (info.offset, all.area.size) = (bytes.start, info.size);
            (region.sparse_areas, region.mmap_fd) = (vec![all], Some(device.as_raw_fd()));
        }
        region
    }
}

/// Nothing here fails, since QEMU would stop the guest for that.
impl ServerBackend for LentFunction {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        self.is_attached.store(true, Ordering::Relaxed);
        let offset = offset.try_into().unwrap_or(usize::MAX);
        data.fill(0xff);
        if region == CONFIG_REGION {
            self.config.read(offset, data);
        } else if let (BAR, Ok(data)) = (region, <&mut [u8; 4]>::try_from(data)) {
            let value = self.service.with(|host, now| host.read_register(offset, now));
            *data = value.unwrap_or(u32::MAX).to_le_bytes();
        }
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        let offset = offset.try_into().unwrap_or(usize::MAX);
        if region == CONFIG_REGION {
            // It fails only if the drive is gone, which the guest finds out by itself.
            let allow = |allowed| self.service.with(|host, _| host.device().allow_dma(allowed));
            self.config.write(offset, data).map(allow);
        } else if let (BAR, Ok(data)) = (region, data.try_into()) {
            self.service.with(|host, _| host.write_register(offset, u32::from_le_bytes(data)));
        }
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        len: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        // The rest is firmware, and devices' registers.
        if let Some(file) = file.filter(|_| flags.contains(DmaMapFlags::READ_WRITE)) {
            self.service.with(|host, _| host.add_memory(address, len, &file, offset));
        }
        Ok(())
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, len: u64) -> io::Result<()> {
        let is_all = flags.contains(DmaUnmapFlags::UNMAP_ALL);
        let range = if is_all { 0..u64::MAX } else { address..address.saturating_add(len) };
        self.service.with(|host, _| host.remove_memory(range));
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.config.reset();
        self.service.with(|host, _| host.reset());
        Ok(())
    }

    fn set_irqs(&mut self, _: u32, _: u32, _: u32, _: u32, _: Vec<File>) -> io::Result<()> {
        Ok(())
    }
}
