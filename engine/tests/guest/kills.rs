//! SIGKILL at any moment harms no data and no memory, and leaks nothing.

use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;
use std::{ptr, slice};

use nvfio_testkit::{Fio, bind, in_guest, release, shell};

use crate::{FIRST, MODES, free_2m_pages, start};

const KILLS: usize = 50;
const PAGES: usize = 6;
const PATTERN: u8 = 0xa5;
/// Longer than the throttled drive takes over a full queue.
const DRAIN: Duration = Duration::from_millis(300);

/// Takes every free hugepage, as another program would, and sees whether the drive writes to any.
fn free_pages_stay_whole() -> bool {
    let len = free_2m_pages() << 21;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_HUGETLB;
    // SAFETY: the mapping is new, and is not used after it is unmapped.
    unsafe {
        let pages =
            libc::mmap(ptr::null_mut(), len, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
        assert_ne!(pages, libc::MAP_FAILED);
        pages.write_bytes(PATTERN, len);
        sleep(DRAIN);
        let bytes = slice::from_raw_parts(std::hint::black_box(pages).cast::<u8>(), len);
        let is_whole = bytes[0] == PATTERN && bytes[1..] == bytes[..len - 1];
        libc::munmap(pages, len);
        is_whole
    }
}

#[test]
fn fifty_kills_at_random_moments() {
    let options =
        ["--drive", "iops=250", "--hugepages-2m", &PAGES.to_string(), "--hugepages-1g", "0"];
    in_guest(&options, || {
        let earlier = "size=1m bs=128k verify=crc32c verify_state_save=0";
        let mut random = fastrand::Rng::with_seed(50);
        for (mode, kills) in MODES.into_iter().zip([KILLS - 24, 12, 12]) {
            bind(1, mode);
            let on_drive = |options: &str| {
                Fio::new(&format!(
                    "[a] filename={FIRST} dma_mode={mode} dma_page_size=2m {options}"
                ))
            };
            // Its whole life shows over what time to spread the kills.
            let life = on_drive(&format!(
                "{earlier} rw={}",
                if mode == "phys" { "write" } else { "read" }
            ))
            .passes()
            .elapsed;
            for kill in 0..kills {
                let mut fio =
                    on_drive("rw=randrw rwmixread=90 offset=1m iodepth=64 time_based runtime=600");
                // Every other kill is sure to find I/O in flight.
                let (mut child, delay) = match kill % 2 {
                    0 => (
                        fio.command().stderr(Stdio::null()).spawn().unwrap(),
                        life.mul_f64(random.f64()),
                    ),
                    _ => (start(&mut fio), Duration::from_millis(random.u64(100..300))),
                };
                sleep(delay);
                assert_eq!(child.try_wait().unwrap(), None, "{mode}: the run after a kill failed");
                child.kill().unwrap();
                child.wait().unwrap();
                assert!(free_pages_stay_whole(), "{mode}: the drive wrote to freed memory");
            }
            release(1);
            assert_eq!(free_2m_pages(), PAGES, "{mode}");
        }
        let node = shell("ls /dev/nvme*n1");
        Fio::with_engine("psync", &format!("[a] filename={node} direct=1 rw=read {earlier}"))
            .passes();
    });
}
