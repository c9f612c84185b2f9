//! A guest that does whatever some bytes say, and a device that fails the test if the host lets it
//! do harm. The seeded tests and the fuzz target share them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nvfio_driver::dma::Access;
use nvfio_driver::lending::channel::{PinRequest, RUN_BYTES, Reply, operation, register, status};
use nvfio_util::lock;

use crate::device::Device;
use crate::guest_memory::{GuestBytes, GuestMemory};
use crate::host::PinHost;

pub(crate) const PAGE: u64 = 4096;
/// The guest's memory is the middle of a file, whose two ends are somebody else's.
pub(crate) const MEMORY: Range<u64> = RUN_BYTES..5 * RUN_BYTES;
pub(crate) const QUOTA: u64 = 3 << 20;
pub(crate) const FIRST_IOVA: u64 = 1 << 32;
pub(crate) const MAILBOX: u64 = MEMORY.start;
pub(crate) const DIRECTORY: u64 = MEMORY.start + PAGE;
pub(crate) const LEAVES: u64 = MEMORY.start + 2 * PAGE;
/// The first word of each page that is not the guest's.
const FOREIGN: u64 = 0xf0f0_f0f0_dead_0001;
const MOST_MAPPINGS: usize = 200;

#[derive(Default)]
pub(crate) struct ModelIommu {
    /// Each mapping's length, by IOVA.
    pub(crate) mappings: BTreeMap<u64, u64>,
    /// How many mappings there were when the drive was last stopped.
    pub(crate) stopped_with: Option<usize>,
}

impl ModelIommu {
    pub(crate) fn pinned(&self) -> u64 {
        self.mappings.values().sum()
    }
}

struct StrictDevice(Arc<Mutex<ModelIommu>>);

impl Device for StrictDevice {
    fn iovas(&self) -> Range<u64> {
        FIRST_IOVA..1 << 39
    }

    fn pages_per_call(&self) -> usize {
        511
    }

    fn map(&self, iova: u64, bytes: &GuestBytes, _: Access) -> io::Result<()> {
        let (mut iommu, len) = (lock(&self.0), bytes.len());
        assert!(len > 0 && (iova | len | bytes.start().addr().get() as u64).is_multiple_of(PAGE));
        assert!(self.iovas().contains(&iova) && self.iovas().contains(&(iova + len)));
        let below = iommu.mappings.range(..iova + len).next_back();
        assert!(below.is_none_or(|(start, len)| start + len <= iova), "mapped twice");
        let mut pages = bytes.words().iter().step_by(4096 / 8);
        assert!(pages.all(|word| word.load(Relaxed) != FOREIGN), "not the guest's memory");
        assert!(iommu.pinned() + len <= QUOTA, "over the quota");
        if iommu.mappings.len() == MOST_MAPPINGS {
            return Err(Errno::ENOSPC.into());
        }
        iommu.mappings.insert(iova, len);
        Ok(())
    }

    fn unmap(&self, iova: u64, len: u64) -> io::Result<u64> {
        let (mut iommu, range) = (lock(&self.0), iova..iova + len);
        let before = iommu.pinned();
        iommu.mappings.retain(|start, len| {
            assert_eq!(
                range.contains(start),
                range.contains(&(start + *len - 1)),
                "half a mapping"
            );
            !range.contains(start)
        });
        Ok(before - iommu.pinned())
    }

    fn allow_dma(&self, _: bool) -> io::Result<()> {
        Ok(())
    }

    fn stop(&self) -> io::Result<()> {
        let mut iommu = lock(&self.0);
        iommu.stopped_with = Some(iommu.mappings.len());
        Ok(())
    }
}

pub(crate) struct ModelGuest {
    pub(crate) host: PinHost,
    pub(crate) iommu: Arc<Mutex<ModelIommu>>,
    /// A byte's offset is its guest-physical address.
    pub(crate) file: File,
    mailbox: GuestBytes,
    pub(crate) now: Duration,
}

impl ModelGuest {
    /// The host is told that it has `memory`, and may pin `quota` of it.
    pub(crate) fn new(memory: Range<u64>, quota: u64) -> Self {
        let file = File::from(memfd_create("guest", MFdFlags::empty()).expect("a file"));
        file.set_len(MEMORY.end + RUN_BYTES).expect("a size");
        for page in [MEMORY.start - PAGE, MEMORY.end] {
            file.write_all_at(&FOREIGN.to_ne_bytes(), page).expect("a write");
        }
        let (iommu, mut own) = (Arc::default(), GuestMemory::default());
        let mut host =
            PinHost::new(Box::new(StrictDevice(Arc::clone(&iommu))), quota, true, |_| {});
        host.add_memory(memory.start, memory.end - memory.start, &file, memory.start);
        own.add(MAILBOX, PAGE, &file, MAILBOX).expect("a mapping");
        let mailbox = own.find(MAILBOX, PAGE, 8).expect("it was just added");
        Self { host, iommu, file, mailbox, now: Duration::ZERO }
    }

    pub(crate) fn write(&self, address: u64, bytes: &[u8]) {
        self.file.write_all_at(bytes, address).expect("a write");
    }

    /// `None` if the host has lost the guest's memory.
    pub(crate) fn ask(&mut self, request: PinRequest) -> Option<Reply> {
        self.host.write_register(register::MAILBOX_LOW, MAILBOX.try_into().expect("it is low"));
        self.host.write_register(register::MAILBOX_HIGH, 0);
        self.mailbox.mailbox().post(request);
        self.host.read_register(register::SERVE, self.now);
        self.mailbox.mailbox().reply()
    }

    /// A sound directory for a window of two runs.
    pub(crate) fn write_directory(&self) {
        let words = [LEAVES, LEAVES + 2048, MEMORY.start + 3 * RUN_BYTES, MEMORY.start + RUN_BYTES];
        self.write(DIRECTORY, &words.map(u64::to_ne_bytes).concat());
    }

    /// Lets time pass, and the scanner do all that is due then.
    pub(crate) fn wait(&mut self, time: Duration) {
        self.now += time;
        let is_done =
            (0..10_000).any(|_| self.host.scan(self.now).is_none_or(|due| due > self.now));
        assert!(is_done, "a scan does not end");
    }
}

/// Sound requests, which the bytes may then spoil.
pub(crate) fn sound(operation: u64, page: u64, pages: u64) -> PinRequest {
    let request = PinRequest {
        operation,
        iova: FIRST_IOVA + page * PAGE,
        len: pages * PAGE,
        address: MEMORY.start + page * PAGE,
        page_size: PAGE,
        access: 3,
        age_ns: 10_000_000,
        quota: u64::MAX,
        depth: 4,
        pages_per_io: 1,
    };
    if operation == operation::TRACK {
        return PinRequest {
            iova: FIRST_IOVA + page / 1024 * 1024 * PAGE,
            len: 2 * RUN_BYTES,
            address: DIRECTORY,
            ..request
        };
    }
    request
}

struct Input<'a>(std::slice::Iter<'a, u8>);

impl Input<'_> {
    fn byte(&mut self) -> u8 {
        self.0.next().copied().unwrap_or(0)
    }

    fn below(&mut self, limit: u64) -> u64 {
        u64::from(u16::from_le_bytes([self.byte(), self.byte()])) % limit
    }

    /// Mostly one near an edge, since random bits are all refused alike.
    fn number(&mut self) -> u64 {
        let edges = [0, PAGE, RUN_BYTES, MEMORY.end, FIRST_IOVA, 1 << 39, 1 << 63];
        let steps = [0, 1, 4, PAGE, RUN_BYTES];
        let (edge, step) =
            (edges.get(usize::from(self.byte() % 8)), steps[usize::from(self.byte() % 5)]);
        match edge {
            Some(edge) => edge.wrapping_add(step.wrapping_mul(self.below(5).wrapping_sub(2))),
            None => u64::from_le_bytes([(); 8].map(|()| self.byte())),
        }
    }

    fn request(&mut self) -> PinRequest {
        let longest = if self.byte() < 32 { 1024 } else { 4 };
        let operation = Some(self.below(14)).filter(|&it| it < 10).unwrap_or(operation::PIN);
        let sound = sound(operation, self.below(2048), 1 + self.below(longest));
        let mut words: [u64; 10] = zerocopy::transmute!(sound);
        while let Some(word) = words.get_mut(usize::from(!self.byte()) / 4) {
            *word = self.number();
        }
        zerocopy::transmute!(words)
    }
}

/// Panics if the host does wrong. Returns how many requests of each operation it carried out.
pub fn feed(bytes: &[u8]) -> BTreeMap<u64, usize> {
    feed_to(ModelGuest::new(MEMORY, QUOTA), bytes)
}

pub(crate) fn feed_to(mut guest: ModelGuest, bytes: &[u8]) -> BTreeMap<u64, usize> {
    let (mut input, mut done) = (Input(bytes.iter()), BTreeMap::new());
    guest.write_directory();
    while input.0.len() > 0 {
        match input.byte() {
            0..200 => {
                let request = input.request();
                if guest.ask(request).is_some_and(|reply| reply.status == status::DONE) {
                    *done.entry(request.operation).or_default() += 1;
                }
            }
            200..220 => guest.wait(Duration::from_millis(input.below(100))),
            220..235 => {
                let (at, len) = (LEAVES + input.below(PAGE), usize::from(input.byte()));
                guest.write(at, &vec![input.byte(); 8 * len]);
            }
            235..240 => guest.write(DIRECTORY + 8 * input.below(4), &input.number().to_ne_bytes()),
            240..248 => guest.write_directory(),
            248..254 => {
                let offset = usize::from(input.byte() % 20);
                guest.host.write_register(offset, (input.number() & 0xffff_ffff) as u32);
                guest.host.read_register(usize::from(input.byte() % 20), guest.now);
            }
            254 => guest.host.serve(guest.now),
            255 => {
                guest.host.remove_memory(MEMORY);
                assert_eq!(lock(&guest.iommu).pinned(), 0, "it is no longer the guest's");
                guest.host.add_memory(
                    MEMORY.start,
                    MEMORY.end - MEMORY.start,
                    &guest.file,
                    MEMORY.start,
                );
            }
        }
    }
    let mappings = lock(&guest.iommu).mappings.len();
    guest.host.reset();
    let iommu = lock(&guest.iommu);
    assert_eq!(
        (iommu.stopped_with, iommu.pinned()),
        (Some(mappings), 0),
        "stop, and then unpin all"
    );
    done
}
