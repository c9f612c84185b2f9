//! Hugepages that outlive the process.
//!
//! In `phys` nothing stops a controller when its process is killed, so its memory must stay out of
//! the kernel's hands. The pages are therefore a System V segment of the host's IPC namespace: no
//! process, mount or cgroup takes that along when it ends. A small segment with the neighbouring
//! key lists the drives that know the pages' addresses. A drive leaves the list once it is stopped,
//! and the pages go with the last.

use std::io::{self, ErrorKind};
use std::slice;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use nvfio_util::{attribute, lock};

use crate::dma::{Error, PageSize};
use crate::pci::PciAddress;
use crate::sys::memory::Mmap;
use crate::sys::shm::{Listing, SharedSegment, is_in_host_namespace, segments_of_root};

/// A list's key is this with random bits. Its pages have the next key.
const KEY_PREFIX: i32 = 0x6e70_0000;
const KEY_RANDOM_BITS: i32 = 0x000f_fffe;
const KEY_ATTEMPTS: usize = 100;

/// A list is this word, and then a word for each drive. Later releases must be able to read it.
const MAGIC: u64 = u64::from_be_bytes(*b"nvfio-01");
const LIST_WORDS: usize = 500;
const LIST_BYTES: usize = LIST_WORDS * size_of::<u64>();
/// Marks a word as holding an address.
const OCCUPIED: u64 = 1 << 63;

/// Whether the memory of [`Mode::Phys`](crate::Mode::Phys) would outlive this process, as it must.
pub(in crate::dma) fn check_retention() -> Result<(), Error> {
    if !is_in_host_namespace() {
        Err(Error::PrivateIpc)
    } else if attribute::<u8>("/proc/sys/kernel/shm_rmid_forced").is_some_and(|on| on != 0) {
        Err(Error::ForcedRemoval)
    } else {
        Ok(())
    }
}

/// The drives that may still write to one segment of pages.
#[derive(Debug)]
struct DriveList {
    segment: SharedSegment,
    mapping: Mmap,
    /// Absent if the process was killed before it made them.
    pages: Option<SharedSegment>,
}

impl DriveList {
    fn attach(segment: SharedSegment, pages: Option<SharedSegment>) -> io::Result<Self> {
        Ok(Self { segment, mapping: Mmap::segment(segment, LIST_BYTES)?, pages })
    }

    /// The lists of the pages that no process has any more.
    fn abandoned() -> Vec<Self> {
        let all = segments_of_root();
        let is_list =
            |it: &&Listing| it.key & !KEY_RANDOM_BITS == KEY_PREFIX && it.len == LIST_BYTES;
        let open = |list: &Listing| {
            let pages = all.iter().find(|pages| pages.key == list.key + 1);
            let is_abandoned = !pages.unwrap_or(list).is_attached;
            let attach = || Self::attach(list.segment, pages.map(|pages| pages.segment)).ok();
            is_abandoned.then(attach)?.filter(|list| list.words()[0].load(SeqCst) == MAGIC)
        };
        all.iter().filter(is_list).filter_map(open).collect()
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping starts a page and is this long, and every process uses it as atomics.
        unsafe { slice::from_raw_parts(self.mapping.start().cast().as_ptr(), LIST_WORDS) }
    }

    fn entries(&self) -> impl Iterator<Item = (&AtomicU64, PciAddress)> {
        self.words()[1..].iter().filter_map(|word| {
            let bits = word.load(SeqCst);
            (bits & OCCUPIED != 0).then(|| (word, PciAddress::from_bits(bits)))
        })
    }

    fn has(&self, drive: PciAddress) -> bool {
        self.entries().any(|(_, listed)| listed == drive)
    }

    fn add(&self, drive: PciAddress) -> io::Result<()> {
        let entry = OCCUPIED | drive.to_bits();
        let take = |word: &AtomicU64| word.compare_exchange(0, entry, SeqCst, SeqCst).is_ok();
        let is_listed = self.has(drive) || self.words()[1..].iter().any(take);
        if is_listed { Ok(()) } else { Err(ErrorKind::QuotaExceeded.into()) }
    }

    /// Takes drives off the list, and frees the pages if none is left.
    fn remove(&self, is_stopped: impl Fn(PciAddress) -> bool) {
        let stopped = self.entries().filter(|&(_, drive)| is_stopped(drive));
        stopped.for_each(|(word, _)| word.store(0, SeqCst));
        if self.entries().next().is_none() {
            // In this order, a kill leaves no pages without their list.
            self.pages.into_iter().chain([self.segment]).for_each(SharedSegment::remove);
        }
    }
}

/// This process's hold on retained pages. Dropping it says that their drives have let go of them.
#[derive(Debug)]
pub(in crate::dma) struct RetainedPages {
    list: DriveList,
    unstopped: Mutex<Vec<PciAddress>>,
}

impl RetainedPages {
    /// The caller has claimed `drive`, which keeps others from taking the new pages for abandoned.
    pub(in crate::dma) fn create(
        drive: PciAddress,
        page_size: PageSize,
        len: usize,
    ) -> io::Result<(Self, Mmap)> {
        let attempt = |_| {
            let key = KEY_PREFIX | fastrand::i32(..) & KEY_RANDOM_BITS;
            let segment = SharedSegment::create(key, LIST_BYTES, None)?;
            let list = DriveList::attach(segment, None).inspect_err(|_| segment.remove())?;
            let mut retained = Self { list, unstopped: Mutex::default() };
            retained.list.add(drive)?;
            retained.list.words()[0].store(MAGIC, SeqCst);
            let pages = SharedSegment::create(key + 1, len, Some(page_size.shift()))?;
            retained.list.pages = Some(pages);
            Ok((retained, Mmap::segment(pages, len)?))
        };
        let is_taken = |error: &io::Error| error.kind() == ErrorKind::AlreadyExists;
        let outcome = (0..KEY_ATTEMPTS).map(attempt).find(|it| !it.as_ref().is_err_and(is_taken));
        outcome.unwrap_or_else(|| Err(ErrorKind::AlreadyExists.into()))
    }

    /// Call this before `drive` learns any of the addresses.
    pub(in crate::dma) fn retain_for(&self, drive: PciAddress) -> io::Result<()> {
        self.list.add(drive)
    }

    /// Leaves a drive that could not be stopped on the list, as a kill would.
    pub(in crate::dma) fn abandon_to(&self, drive: PciAddress) {
        lock(&self.unstopped).push(drive);
    }
}

impl Drop for RetainedPages {
    fn drop(&mut self) {
        let unstopped = lock(&self.unstopped);
        self.list.remove(|drive| !unstopped.contains(&drive));
    }
}

/// The pages that earlier processes left open to drives.
pub(crate) struct Leftovers(Vec<DriveList>);

impl Leftovers {
    pub(crate) fn find() -> Self {
        Self(DriveList::abandoned())
    }

    /// By address, each once.
    pub(crate) fn drives(&self) -> Vec<PciAddress> {
        let mut drives: Vec<_> =
            self.0.iter().flat_map(DriveList::entries).map(|it| it.1).collect();
        drives.sort_unstable();
        drives.dedup();
        drives
    }

    /// Frees the pages that no other drives than the stopped ones can reach.
    pub(crate) fn free(&self, is_stopped: impl Fn(PciAddress) -> bool) {
        self.0.iter().for_each(|list| list.remove(&is_stopped));
    }
}
