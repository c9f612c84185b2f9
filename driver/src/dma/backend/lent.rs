//! `phys` on a lent drive: the host maps guest-physical pages as this guest asks it to.
//!
//! The pin channel stands where `vfio` and `iommufd` have an ioctl, so all above it is the same.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nvfio_util::{lock, spin_for};

use super::iommu::{IommuDomain, IommuOps};
use crate::dma::memory::pages::{Memory, PageKind, PageSource};
use crate::dma::{Error, PageSize};
use crate::pci::{ChannelRegisters, PciAddress, PciDevice, no_answer};
use crate::pin_channel::{Mailbox, PinRequest, Reply, access, operation, status};
use crate::sys::{DmaMapping, barrier};

const REPLY_LIMIT: Duration = Duration::from_secs(30);

/// The way to one drive's host.
pub(in crate::dma) struct Channel {
    drive: PciAddress,
    registers: ChannelRegisters,
    mailbox: Mutex<Memory>,
    /// A request went unanswered, so the host may still act on it at any time.
    is_broken: AtomicBool,
}

/// The hosts of an address space's drives. Each has an IOMMU domain of its own, so all get every call.
pub(in crate::dma) struct LendingHosts {
    pub(in crate::dma) channels: Vec<Arc<Channel>>,
    /// They are polling for us, so a request needs no trap.
    are_polling: bool,
}

/// `None` unless the drives are lent. Their memory space must be enabled.
pub(in crate::dma) fn open(
    devices: &[&PciDevice],
) -> Result<Option<(IommuDomain, Arc<LendingHosts>)>, Error> {
    let (mut channels, mut own) = (Vec::new(), None);
    for device in devices {
        match Channel::open(device)? {
            Some(channel) => channels.push(Arc::new(channel)),
            None => own = Some(device.address()),
        }
    }
    match (channels.first(), own) {
        (None, _) => return Ok(None),
        (Some(lent), Some(other)) => return Err(Error::PartlyLent { lent: lent.drive, other }),
        (Some(_), None) => {}
    }
    let hosts = Arc::new(LendingHosts { channels, are_polling: false });
    let (mut first, mut end) = (0, u64::MAX);
    for channel in &hosts.channels {
        let request = PinRequest { operation: operation::OPEN, ..PinRequest::default() };
        let offered = hosts.ask(channel, request).map_err(Error::doing("open the pin channel"))?;
        (first, end) = (first.max(offered.iova), end.min(offered.iova.saturating_add(offered.len)));
    }
    let (ops, usable) = (Arc::clone(&hosts), first..=end.saturating_sub(1));
    // It is for the hosts to keep pages from merging.
    Ok(Some((IommuDomain::new(ops, &[usable], PageSource::Lent, usize::MAX), hosts)))
}

impl Channel {
    fn open(device: &PciDevice) -> Result<Option<Self>, Error> {
        let drive = device.address();
        let registers = ChannelRegisters::open(device)
            .map_err(Error::doing(format_args!("open the pin channel of {drive}")))?;
        let Some(registers) = registers else { return Ok(None) };
        let kind =
            PageKind { source: PageSource::Lent, size: PageSize::HUGE, node: device.memory_node() };
        let mailbox = Memory::new(kind, size_of::<Mailbox>(), Some(drive))?;
        registers.set_mailbox(mailbox.address_for_iommu(0));
        Ok(Some(Self { drive, registers, mailbox: Mutex::new(mailbox), is_broken: false.into() }))
    }

    /// Keeps `memory`, which the host has been told of, from being freed if it may still write there.
    pub(in crate::dma) fn keep_if_broken(&self, memory: &Memory) {
        if let Some(pages) = memory.retained().filter(|_| self.is_broken.load(Ordering::Relaxed)) {
            pages.abandon_to(self.drive);
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        *self.is_broken.get_mut() = self.registers.close().is_err();
        self.keep_if_broken(&lock(&self.mailbox));
    }
}

impl LendingHosts {
    /// The same hosts, polling on CPUs of their own for as long as the result exists.
    pub(in crate::dma) fn polling(&self) -> Result<Arc<Self>, Error> {
        let mut polling = Self { channels: Vec::new(), are_polling: true };
        for channel in &self.channels {
            let request =
                PinRequest { operation: operation::START_POLLING, ..PinRequest::default() };
            self.ask(channel, request).map_err(|cause| match cause.kind() {
                io::ErrorKind::Unsupported => Error::NoHostSidecore(channel.drive),
                _ => Error::doing("start the host's sidecore")(cause),
            })?;
            polling.channels.push(Arc::clone(channel));
        }
        Ok(Arc::new(polling))
    }

    /// Waits for the reply of one of the hosts.
    pub(in crate::dma) fn ask(&self, channel: &Channel, request: PinRequest) -> io::Result<Reply> {
        let memory = lock(&channel.mailbox);
        // SAFETY: it starts a page that holds nothing else, and any bits are a valid mailbox.
        let mailbox = unsafe { memory.start().cast::<Mailbox>().as_ref() };
        let exchange = || {
            mailbox.post(request);
            if !self.are_polling {
                // The trap is a load, which must not pass the request's stores.
                barrier::full();
                channel.registers.serve().ok()?;
            }
            spin_for(REPLY_LIMIT, || mailbox.reply())
        };
        let reply = (!channel.is_broken.load(Ordering::Relaxed)).then(exchange).flatten();
        channel.is_broken.store(reply.is_none(), Ordering::Relaxed);
        let reply = reply.ok_or_else(no_answer)?;
        match reply.status {
            status::DONE => Ok(reply),
            status::FULL => Err(io::Error::from_raw_os_error(libc::EDQUOT)),
            status::NO_SIDECORE => Err(io::ErrorKind::Unsupported.into()),
            _ => Err(io::Error::other("the drive's host refused: nvfio lend says why there")),
        }
    }

    fn unmap_at(&self, channels: &[Arc<Channel>], iova: u64, len: u64) -> io::Result<u64> {
        let request =
            PinRequest { operation: operation::UNMAP, iova, len, ..PinRequest::default() };
        let unmap = |channel: &Arc<Channel>| Ok(self.ask(channel, request)?.len);
        // Each is asked, even if another has failed.
        channels
            .iter()
            .map(unmap)
            .reduce(|all: io::Result<u64>, one| Ok(all?.min(one?)))
            .unwrap_or(Ok(0))
    }
}

impl Drop for LendingHosts {
    fn drop(&mut self) {
        let request = PinRequest { operation: operation::STOP_POLLING, ..PinRequest::default() };
        for channel in self.channels.iter().filter(|_| self.are_polling) {
            // A host that does not answer is not polling.
            let _ = self.ask(channel, request);
        }
    }
}

impl IommuOps for LendingHosts {
    unsafe fn map(&self, mapping: DmaMapping, page_size: PageSize) -> io::Result<()> {
        let DmaMapping { host: address, iova, len, .. } = mapping;
        let request = PinRequest {
            operation: operation::MAP,
            iova,
            len,
            address,
            page_size: page_size.bytes() as u64,
            access: mapping.flags(access::READ, access::WRITE),
            ..PinRequest::default()
        };
        for (done, channel) in self.channels.iter().enumerate() {
            if let Err(error) = self.ask(channel, request) {
                self.unmap_at(&self.channels[..done], iova, len)?;
                return Err(error);
            }
        }
        Ok(())
    }

    fn unmap(&self, iova: u64, len: u64) -> io::Result<u64> {
        self.unmap_at(&self.channels, iova, len)
    }
}
