//! System V shared memory, which belongs to no process, mount or cgroup.

use std::os::unix::fs::MetadataExt;
use std::{fs, io, ptr};

use super::check;

/// The kernel's `PROC_IPC_INIT_INO`.
const HOST_NAMESPACE: u64 = 0xefff_ffff;

/// A segment, by its ID. It exists until it is removed, or its IPC namespace ends.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SharedSegment(pub(super) i32);

/// A segment as the kernel lists it.
pub(crate) struct Listing {
    pub(crate) segment: SharedSegment,
    pub(crate) key: i32,
    pub(crate) len: usize,
    pub(crate) is_attached: bool,
}

impl SharedSegment {
    /// A new one for its creator alone, in hugepages of `1 << huge_shift` bytes if that is given.
    pub(crate) fn create(key: i32, len: usize, huge_shift: Option<u32>) -> io::Result<Self> {
        let huge = |shift: u32| libc::SHM_HUGETLB | shift.cast_signed() << libc::MAP_HUGE_SHIFT;
        let flags = libc::IPC_CREAT | libc::IPC_EXCL | 0o600 | huge_shift.map_or(0, huge);
        // SAFETY: it takes no pointers.
        check(unsafe { libc::shmget(key, len, flags) }).map(Self)
    }

    /// Its memory goes once nobody has it attached. One that is gone already is no error.
    pub(crate) fn remove(self) {
        // SAFETY: this command takes no buffer.
        unsafe { libc::shmctl(self.0, libc::IPC_RMID, ptr::null_mut()) };
    }
}

/// The segments that root has created in this IPC namespace.
pub(crate) fn segments_of_root() -> Vec<Listing> {
    let parse = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [key, id, _mode, len, _pid, _last_pid, attachments, _uid, _gid, "0", ..] => Some(Listing {
            segment: SharedSegment(id.parse().ok()?),
            key: key.parse().ok()?,
            len: len.parse().ok()?,
            is_attached: attachments != "0",
        }),
        _ => None,
    };
    fs::read_to_string("/proc/sysvipc/shm").unwrap_or_default().lines().filter_map(parse).collect()
}

/// Whether this thread is in the one IPC namespace that never ends.
pub(crate) fn is_in_host_namespace() -> bool {
    match fs::metadata("/proc/thread-self/ns/ipc") {
        Ok(namespace) => namespace.ino() == HOST_NAMESPACE,
        // A kernel without namespaces has no other.
        Err(_) => fs::exists("/proc/thread-self/ns").unwrap_or(false),
    }
}
