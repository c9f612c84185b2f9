//! This process's privileges, limits and CPUs.

use std::os::unix::thread::JoinHandleExt;
use std::process::{Command, Stdio};
use std::thread::JoinHandle;
use std::{fs, io, mem};

use super::check;

const CAP_IPC_LOCK: u32 = 14;
const CAP_SYS_ADMIN: u32 = 21;

fn status_field(name: &str) -> Option<String> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    Some(value.trim().to_owned())
}

fn has_capability(number: u32) -> bool {
    let mask = status_field("CapEff").and_then(|hex| u64::from_str_radix(&hex, 16).ok());
    mask.is_some_and(|mask| mask & (1 << number) != 0)
}

/// Root, with the capability that physical addresses take.
pub(crate) fn is_privileged() -> bool {
    // SAFETY: geteuid has no preconditions.
    let user = unsafe { libc::geteuid() };
    user == 0 && has_capability(CAP_SYS_ADMIN)
}

/// Raises the limit on pinned memory as far as we may, and returns it. `None` is no limit.
pub(crate) fn raise_memlock_limit() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid to write. With this resource and pointer the call cannot fail.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &raw mut limit) };
    let raised = libc::rlimit { rlim_cur: limit.rlim_max, ..limit };
    // SAFETY: `raised` is valid to read.
    if unsafe { libc::setrlimit(libc::RLIMIT_MEMLOCK, &raw const raised) } == 0 {
        limit = raised;
    }
    let applies = limit.rlim_cur != libc::RLIM_INFINITY && !has_capability(CAP_IPC_LOCK);
    applies.then_some(limit.rlim_cur)
}

/// The size of an ordinary page.
pub(crate) fn base_page_size() -> usize {
    // SAFETY: sysconf has no preconditions.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).expect("Linux has pages")
}

/// Tries to load a kernel module. The caller looks for its effect.
pub(crate) fn modprobe(module: &str) {
    let _ = Command::new("/sbin/modprobe").arg(module).stderr(Stdio::null()).status();
}

const MOST_CPUS: usize = libc::CPU_SETSIZE as usize;

fn cpus_of(thread: libc::pid_t) -> io::Result<Vec<usize>> {
    // SAFETY: a CPU set is plain bits, and the kernel is told its true size.
    unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        check(libc::sched_getaffinity(thread, size_of_val(&set), &raw mut set))?;
        Ok((0..MOST_CPUS).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect())
    }
}

/// The CPUs that the calling thread may run on.
pub(crate) fn thread_cpus() -> io::Result<Vec<usize>> {
    cpus_of(0)
}

/// The CPUs of the main thread: where a thread may run that nobody pinned.
pub(crate) fn process_cpus() -> io::Result<Vec<usize>> {
    cpus_of(std::process::id().cast_signed())
}

/// Keeps `thread`, or else the calling one, on `cpus`.
pub(crate) fn pin_thread(thread: Option<&JoinHandle<()>>, cpus: &[usize]) -> io::Result<()> {
    // SAFETY: a CPU set is plain bits, only numbers within it are set, and its true size is given.
    // A thread that has a handle has not been joined, so its ID is valid.
    let error = unsafe {
        let thread = thread.map_or_else(|| libc::pthread_self(), JoinHandleExt::as_pthread_t);
        let mut set: libc::cpu_set_t = mem::zeroed();
        cpus.iter().filter(|&&cpu| cpu < MOST_CPUS).for_each(|&cpu| libc::CPU_SET(cpu, &mut set));
        libc::pthread_setaffinity_np(thread, size_of_val(&set), &raw const set)
    };
    if error == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(error)) }
}
