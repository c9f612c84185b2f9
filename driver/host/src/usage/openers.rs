//! Who has a device open.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs::{self, File};
use std::num::NonZero;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::libc;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use nix::sys::stat::makedev;
use nvfio_util::attribute;

use crate::node;
use crate::system::processes;

/// The other processes that have one of `nodes` open, under whatever name.
pub(super) fn processes_with(nodes: &[PathBuf]) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for (pid, process) in processes().filter(|(pid, _)| *pid != std::process::id()) {
        let descriptors = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
        let files = descriptors.filter_map(|descriptor| {
            device_behind(&descriptor.path()).or_else(|| fs::read_link(descriptor.path()).ok())
        });
        for node in files.filter(|file| nodes.contains(file)) {
            let name = attribute::<String>(process.join("comm")).unwrap_or_default();
            found.insert(format!("{} is open in {name} (pid {pid})", node.display()));
        }
    }
    found
}

/// The kernel's node for a descriptor's device. A plain `stat` would hang on the files of a network
/// filesystem whose server is away.
fn device_behind(descriptor: &Path) -> Option<PathBuf> {
    let path = CString::new(descriptor.as_os_str().as_bytes()).ok()?;
    // SAFETY: the structure is plain numbers, and both pointers outlive the call.
    let file = unsafe {
        let mut file: libc::statx = std::mem::zeroed();
        let (flags, fields) = (libc::AT_STATX_DONT_SYNC, libc::STATX_TYPE);
        (libc::statx(libc::AT_FDCWD, path.as_ptr(), flags, fields, &raw mut file) == 0)
            .then_some(file)
    }?;
    let kind = u32::from(file.stx_mode) & libc::S_IFMT;
    let number = makedev(file.stx_rdev_major.into(), file.stx_rdev_minor.into());
    let folder = || node::numbered_folder(kind == libc::S_IFBLK, number);
    Some(node::kernel_node(&matches!(kind, libc::S_IFBLK | libc::S_IFCHR).then(folder)??))
}

/// Whether anything at all has a block device or a partition of it open: also the kernel itself, or
/// a process that /proc does not show. It reads one block.
///
/// Linux does not tell, but it empties a device's page cache at the last close, and only then.
pub(super) fn is_open(block: &Path) -> bool {
    let fill_cache = || {
        let file = File::open(block).ok()?;
        posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM).ok()?;
        file.read_exact_at(&mut [0], 0).ok()
    };
    fill_cache().and_then(|()| has_first_page_cached(&File::open(block).ok()?)) == Some(true)
}

fn has_first_page_cached(file: &File) -> Option<bool> {
    let (len, mut state) = (NonZero::<usize>::MIN, 0);
    // SAFETY: the mapping is new, is never read, and ends here. One page fills one byte of `state`.
    unsafe {
        let page = mmap(None, len, ProtFlags::PROT_READ, MapFlags::MAP_SHARED, file, 0).ok()?;
        libc::mincore(page.as_ptr(), len.get(), &raw mut state);
        munmap(page, len.get()).ok()?;
    }
    Some(state & 1 != 0)
}
