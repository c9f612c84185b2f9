//! The host's end of the pin channel: it checks each request, and does what is sound.
//!
//! Each does an amount of work that the guest's size bounds. Times count from any fixed moment.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::time::Duration;

use nvfio_driver::PageSize;
use nvfio_driver::dma::Access;
use nvfio_driver::lending::MapFailure;
use nvfio_driver::lending::channel::{
    Mailbox, PinRequest, RUN_BYTES, Reply, access, operation, register, status,
};

use crate::device::Device;
use crate::guest_memory::{GuestBytes, GuestMemory};
use crate::pins::{Pins, invalid};
use crate::window::TrackedWindow;

/// As many as fio has threads.
const MOST_WINDOWS: usize = 4096;
/// Each frees a page, and no request needs more.
const MOST_EVICTIONS: usize = 512;
/// Beyond four times the guest's memory. IOVAs are limited since page tables take the host's memory.
const SPARE_IOVAS: u64 = 4 << 30;
/// A guest must not fill the host's log.
const MOST_COMPLAINTS: usize = 20;

pub(crate) struct PinHost {
    memory: GuestMemory,
    pins: Pins,
    windows: Vec<TrackedWindow>,
    quota: u64,
    has_sidecore: bool,
    pollers: u64,
    mailbox_address: u64,
    mailbox: Option<GuestBytes>,
    complaints: usize,
    complain: fn(&str),
}

impl PinHost {
    pub(crate) fn new(
        device: Box<dyn Device>,
        quota: u64,
        has_sidecore: bool,
        complain: fn(&str),
    ) -> Self {
        Self {
            memory: GuestMemory::default(),
            pins: Pins::new(device),
            windows: Vec::new(),
            quota,
            has_sidecore,
            pollers: 0,
            mailbox_address: 0,
            mailbox: None,
            complaints: 0,
            complain,
        }
    }

    pub(crate) fn device(&self) -> &dyn Device {
        &*self.pins.device
    }

    pub(crate) fn add_memory(&mut self, address: u64, len: u64, file: &File, offset: u64) {
        if let Err(error) = self.memory.add(address, len, file, offset) {
            self.note(&format!("cannot map the guest's memory at {address:#x}: {error}"));
        }
        self.pins.quota = self.quota.min(self.memory.len());
    }

    /// Stops the drive if it could reach any of it.
    pub(crate) fn remove_memory(&mut self, range: Range<u64>) {
        if self.memory.remove(range) {
            self.reset();
        }
        self.pins.quota = self.quota.min(self.memory.len());
    }

    /// Stops the drive, and only then unpins everything.
    pub(crate) fn reset(&mut self) {
        if let Err(error) = self.device().stop() {
            self.note(&format!("cannot reset the drive: {error}"));
        }
        self.close();
    }

    fn close(&mut self) {
        (self.windows, self.pollers, self.mailbox) = (Vec::new(), 0, None);
        if let Err(error) = self.pins.unmap(self.device().iovas()) {
            self.note(&format!("cannot unpin the guest's memory: {error}"));
        }
    }

    fn note(&mut self, complaint: &str) {
        self.complaints = self.complaints.saturating_add(1);
        if self.complaints <= MOST_COMPLAINTS {
            (self.complain)(complaint);
        }
    }

    pub(crate) fn write_register(&mut self, offset: usize, value: u32) {
        let (old, value) = (self.mailbox_address, u64::from(value));
        self.mailbox_address = match offset {
            register::MAILBOX_LOW => old & !0xffff_ffff | value,
            register::MAILBOX_HIGH => old & 0xffff_ffff | value << 32,
            _ => return,
        };
        self.mailbox = None;
    }

    /// All ones, unless it did something.
    pub(crate) fn read_register(&mut self, offset: usize, now: Duration) -> u32 {
        match offset {
            register::SERVE => {
                let len = size_of::<Mailbox>() as u64;
                self.mailbox = self.memory.find(self.mailbox_address, len, align_of::<Mailbox>());
                if self.mailbox.is_none() {
                    self.note("the guest's mailbox is in no memory that QEMU shares. Give it all its memory from a memory-backend-memfd with share=on");
                    return u32::MAX;
                }
                self.serve(now);
            }
            register::CLOSE => self.close(),
            _ => return u32::MAX,
        }
        0
    }

    /// Changes whenever a resting scanner or sidecore has something new to do.
    pub(crate) fn background_work(&self) -> (usize, bool) {
        (self.windows.len(), self.pollers > 0 && self.mailbox.is_some())
    }

    /// The mailbox, while the guest wants it polled.
    pub(crate) fn polled_mailbox(&self) -> Option<GuestBytes> {
        self.mailbox.clone().filter(|_| self.pollers > 0)
    }

    /// Answers the request in the mailbox, if there is one.
    pub(crate) fn serve(&mut self, now: Duration) {
        let Some(bytes) = self.mailbox.clone() else { return };
        bytes.mailbox().answer(|request| {
            self.execute(&request, now).unwrap_or_else(|error| {
                let complaint = format!("refused a request of the guest: {error}");
                let status = match (error.kind(), MapFailure::from(error)) {
                    (_, MapFailure::Full(_)) => status::FULL,
                    (ErrorKind::Unsupported, _) => status::NO_SIDECORE,
                    (ErrorKind::InvalidData, _) => status::INVALID,
                    _ => status::FAILED,
                };
                if matches!(status, status::INVALID | status::FAILED) {
                    self.note(&complaint);
                }
                Reply { status, ..Reply::default() }
            })
        });
    }

    fn execute(&mut self, request: &PinRequest, now: Duration) -> io::Result<Reply> {
        let done = Reply::default();
        match request.operation {
            operation::OPEN => {
                let Range { start, end } = self.aperture();
                return Ok(Reply { iova: start, len: end - start, ..done });
            }
            operation::MAP => {
                let (iovas, page_size, access) = self.pages(request, RUN_BYTES)?;
                let bytes = self.memory.find(request.address, request.len, page_size.bytes());
                let bytes =
                    bytes.ok_or_else(|| invalid("it maps memory that the guest does not have"))?;
                self.making_room(None, now, |host| {
                    host.pins.map(iovas.start, bytes.clone(), request.page_size, access).map(drop)
                })?;
            }
            operation::UNMAP => {
                return Ok(Reply { len: self.pins.unmap(self.untracked(request)?)?, ..done });
            }
            operation::START_POLLING if !self.has_sidecore => {
                return Err(ErrorKind::Unsupported.into());
            }
            operation::START_POLLING => self.pollers = self.pollers.saturating_add(1),
            operation::STOP_POLLING => self.pollers = self.pollers.saturating_sub(1),
            operation::TRACK => self.track(request)?,
            operation::PIN => {
                let (iovas, index) = (self.iovas(request)?, self.window_at(request.iova)?);
                if request.len > RUN_BYTES || iovas.end > self.windows[index].iovas().end {
                    return Err(invalid("it pins too much at once, or beyond its window"));
                }
                self.making_room(Some(index), now, |host| {
                    host.windows[index].pin(&mut host.pins, &iovas, now)
                })?;
            }
            operation::UNTRACK => {
                let index = self.window_at(request.iova)?;
                return self.windows.remove(index).end(&mut self.pins);
            }
            _ => return Err(invalid("its operation is unknown")),
        }
        Ok(done)
    }

    fn aperture(&self) -> Range<u64> {
        let Range { start, end } = self.device().iovas();
        let len = self.memory.len().saturating_mul(4).saturating_add(SPARE_IOVAS);
        start..end.min(start.saturating_add(len))
    }

    fn iovas(&self, request: &PinRequest) -> io::Result<Range<u64>> {
        let (iovas, allowed) =
            (request.iova..request.iova.saturating_add(request.len), self.aperture());
        let is_sound =
            !iovas.is_empty() && allowed.start <= iovas.start && iovas.end <= allowed.end;
        is_sound.then_some(iovas).ok_or_else(|| invalid("its IOVAs are not among those offered"))
    }

    fn untracked(&self, request: &PinRequest) -> io::Result<Range<u64>> {
        let iovas = self.iovas(request)?;
        let mut windows = self.windows.iter().map(TrackedWindow::iovas);
        let is_clear = windows.all(|window| window.end <= iovas.start || iovas.end <= window.start);
        is_clear.then_some(iovas).ok_or_else(|| invalid("its IOVAs are in a tracked window"))
    }

    /// Whole pages of at most `most` bytes in all.
    fn pages(&self, request: &PinRequest, most: u64) -> io::Result<(Range<u64>, PageSize, Access)> {
        let access = match request.access {
            access::READ => Access::DeviceReads,
            access::WRITE => Access::DeviceWrites,
            access::BOTH => Access::Both,
            _ => return Err(invalid("its access is unknown")),
        };
        let sizes = PageSize::base()..=PageSize::HUGE;
        let size = PageSize::from_bytes(request.page_size).filter(|size| sizes.contains(size));
        let are_whole = (request.iova | request.len).is_multiple_of(request.page_size);
        let size = size.filter(|_| are_whole && request.len <= most);
        let size = size.ok_or_else(|| invalid("it names no whole pages, or too many"))?;
        Ok((self.untracked(request)?, size, access))
    }

    fn track(&mut self, request: &PinRequest) -> io::Result<()> {
        let tracked: u64 = self.windows.iter().map(|it| it.iovas().end - it.iovas().start).sum();
        let (iovas, page_size, access) =
            self.pages(request, self.memory.len().saturating_sub(tracked))?;
        if self.windows.len() >= MOST_WINDOWS || !self.pins.is_free(&iovas) {
            return Err(invalid("it tracks too many windows, or one with a mapping in it"));
        }
        self.windows.push(TrackedWindow::new(
            iovas,
            page_size,
            access,
            request,
            &self.memory,
            &self.pins,
        )?);
        Ok(())
    }

    fn window_at(&self, iova: u64) -> io::Result<usize> {
        let index = self.windows.iter().position(|window| window.iovas().contains(&iova));
        index.ok_or_else(|| invalid("its IOVA is in no tracked window"))
    }

    /// At a limit, evicts idle pages and tries again. Those of the `own` window go first.
    fn making_room(
        &mut self,
        own: Option<usize>,
        now: Duration,
        attempt: impl Fn(&mut Self) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut victims = own.into_iter().chain(0..self.windows.len()).peekable();
        for _ in 0..MOST_EVICTIONS {
            match attempt(self).map_err(MapFailure::from) {
                Ok(()) => return Ok(()),
                Err(MapFailure::Broken(error)) => return Err(error),
                Err(MapFailure::Full(error)) => loop {
                    let Some(&index) = victims.peek() else { return Err(error) };
                    if self.windows[index].evict(&mut self.pins, now)? {
                        break;
                    }
                    victims.next();
                },
            }
        }
        attempt(self)
    }

    /// Takes one step of the scan that is due first, if it is due. Returns when to come again.
    pub(crate) fn scan(&mut self, now: Duration) -> Option<Duration> {
        let window = self.windows.iter_mut().min_by_key(|window| window.due)?;
        if window.due <= now
            && let Err(error) = window.scan(&mut self.pins, now)
        {
            self.note(&format!("cannot unpin idle memory, and resets the drive: {error}"));
            self.reset();
        }
        self.windows.iter().map(|window| window.due).min()
    }
}
