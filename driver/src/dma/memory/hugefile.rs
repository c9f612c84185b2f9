//! Hugepages that outlive the process.
//!
//! In `phys` nothing stops a controller when its process is killed, so the memory must stay out of
//! the kernel's hands. It lives in a hugetlbfs file with one hard link for each drive that knows
//! its addresses, named `DRIVE_PROCESS_NUMBER`. A link goes once its drive is stopped, and the
//! pages go with the last link.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::UNIX_EPOCH;

use nvfio_util::{lock, names_in};

use crate::dma::PageSize;
use crate::pci::{PciAddress, PciDevice};
use crate::sys::memory::{Mmap, mount_hugetlbfs};

/// Only root can create anything in /run.
const STATE_FOLDER: &str = "/run/nvfio";

/// With the time, since process IDs come round again.
static THIS_PROCESS: LazyLock<String> = LazyLock::new(|| {
    format!("{}-{}", std::process::id(), UNIX_EPOCH.elapsed().unwrap_or_default().as_millis())
});

fn folder(page_size: PageSize) -> PathBuf {
    Path::new(STATE_FOLDER).join(format!("hugepages-{page_size}"))
}

fn mounted_folder(page_size: PageSize) -> io::Result<PathBuf> {
    let folder = folder(page_size);
    DirBuilder::new().recursive(true).mode(0o755).create(&folder)?;
    // Two processes must not both mount: the second would hide the first one's files.
    let turn = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(folder.with_extension("lock"))?;
    turn.lock()?;
    if fs::metadata(&folder)?.dev() == fs::metadata(STATE_FOLDER)?.dev() {
        mount_hugetlbfs(&folder, page_size.bytes())?;
    }
    Ok(folder)
}

#[derive(Debug)]
pub(in crate::dma) struct HugeFile {
    folder: PathBuf,
    suffix: String,
    /// The links to remove on drop.
    links: Mutex<Vec<PathBuf>>,
}

impl HugeFile {
    pub(in crate::dma) fn create(
        drive: PciAddress,
        page_size: PageSize,
        len: usize,
    ) -> io::Result<(Self, Mmap)> {
        static FILES: AtomicU64 = AtomicU64::new(0);
        let folder = mounted_folder(page_size)?;
        let suffix = format!("{}_{}", *THIS_PROCESS, FILES.fetch_add(1, Ordering::Relaxed));
        let path = folder.join(format!("{drive}_{suffix}"));
        let file = File::options().read(true).write(true).create_new(true).open(&path)?;
        let links = Self { folder, suffix, links: Mutex::new(vec![path]) };
        Ok((links, Mmap::file(&file, 0, len)?))
    }

    /// Call this before `drive` learns any of the addresses.
    pub(in crate::dma) fn link_for(&self, drive: PciAddress) -> io::Result<()> {
        let path = self.folder.join(format!("{drive}_{}", self.suffix));
        let mut links = lock(&self.links);
        if !path.exists() {
            fs::hard_link(
                links.iter().find(|link| link.exists()).ok_or(ErrorKind::NotFound)?,
                &path,
            )?;
            links.push(path);
        }
        Ok(())
    }

    /// Leaves the link of a drive that could not be stopped, as a kill would.
    pub(in crate::dma) fn abandon_to(&self, drive: PciAddress) {
        let path = self.folder.join(format!("{drive}_{}", self.suffix));
        lock(&self.links).retain(|link| *link != path);
    }
}

impl Drop for HugeFile {
    fn drop(&mut self) {
        for link in lock(&self.links).iter() {
            // One that stays is found again as a leftover.
            let _ = fs::remove_file(link);
        }
    }
}

/// The links of other processes, each with its drive.
fn foreign_links() -> impl Iterator<Item = (PciAddress, PathBuf)> {
    [PageSize::Huge, PageSize::Gigantic].into_iter().map(folder).flat_map(|folder| {
        names_in(&folder).into_iter().filter_map(move |name| {
            let mut parts = name.split('_');
            let drive = parts.next()?.parse().ok()?;
            (parts.next()? != *THIS_PROCESS).then(|| (drive, folder.join(&name)))
        })
    })
}

/// Memory that an earlier process left open to a drive.
pub(crate) struct Leftovers(Vec<PathBuf>);

impl Leftovers {
    pub(crate) fn of(drive: PciAddress) -> Option<Self> {
        let links = foreign_links().filter(|(owner, _)| *owner == drive);
        let links: Vec<_> = links.map(|(_, path)| path).collect();
        (!links.is_empty()).then_some(Self(links))
    }

    /// The drive must have been stopped.
    pub(crate) fn free(self) -> io::Result<()> {
        self.0.iter().try_for_each(fs::remove_file)
    }
}

/// Frees what was left to drives that are no longer in the machine.
pub(crate) fn remove_orphans() {
    for (_, link) in foreign_links().filter(|(drive, _)| PciDevice::find(*drive).is_err()) {
        // Another process may be doing the same.
        let _ = fs::remove_file(link);
    }
}
