//! SIGKILL at any moment harms no data and no memory, and leaks nothing.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;
use std::{ptr, slice};

use nvfio_testkit::{Finished, Fio, bind, eventually, in_guest, nvfio, release, run, shell};

use crate::{FIRST, MODES, free_2m_pages, start};

const KILLS: usize = 50;
const PAGES: usize = 6;
const PATTERN: u8 = 0xa5;
/// Longer than the throttled drive takes over a full queue.
const DRAIN: Duration = Duration::from_millis(300);

/// Takes every free hugepage, as another program would, and sees whether the drive writes to any.
fn free_pages_stay_whole() -> bool {
    let len = free_2m_pages() << 21;
    if len == 0 {
        return true;
    }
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

const ADDRESS: &str = "0000:01:00.0";
/// Where a process may live. Killing the first process of each ends it all.
const HOST: &[&str] = &["env"];
const MOUNT_NAMESPACE: &[&str] = &["unshare", "--mount"];
const PID_NAMESPACE: &[&str] = &["unshare", "--pid", "--kill-child", "--mount-proc"];

fn release_all() -> Finished {
    run(nvfio().arg("release"))
}

fn fio_has_ended() {
    eventually(|| {
        shell("cat /proc/[0-9]*/comm || true").lines().all(|it| it != "fio").then_some(())
    });
}

#[test]
fn physical_memory_outlives_all_that_its_process_lived_in() {
    // The drive takes five seconds over what a killed job has left it.
    let options =
        ["--drive", "iops=12", "--hugepages-2m", &PAGES.to_string(), "--hugepages-1g", "0"];
    in_guest(&options, || {
        let job = |place: &[&str]| {
            let job = format!("[a] filename={FIRST} rw=randread iodepth=64 time_based runtime=600");
            Fio::new(&job).under(place)
        };
        let end_job = |place: &[&str], ending: &str| {
            bind(1, "phys");
            let mut fio = job(place);
            let mut child = start(&mut fio);
            sleep(Duration::from_millis(500));
            shell(&format!("pid={}; {ending}", child.id()));
            assert_eq!(child.wait().unwrap().code(), None);
            fio_has_ended();
        };
        let kill = "kill -9 $pid";
        let container =
            ["unshare", "--mount", "sh", "-c", "mount -t tmpfs x /run; exec \"$@\"", "-"];
        let cgroup = ["sh", "-c", "echo $$ >/sys/fs/cgroup/job/cgroup.procs; exec \"$@\"", "-"];
        shell("mount -t cgroup2 x /sys/fs/cgroup; mkdir /sys/fs/cgroup/job");
        for (place, ending) in [
            (MOUNT_NAMESPACE, kill),
            (PID_NAMESPACE, kill),
            (&container, kill),
            (&cgroup, "echo 1 >/sys/fs/cgroup/job/cgroup.kill"),
            (&["choom", "-n", "1000", "--"], "echo f >/proc/sysrq-trigger"),
            (HOST, "kill -9 $pid; rm -rf /run/nvfio || true"),
        ] {
            end_job(place, ending);
            assert!(free_2m_pages() < PAGES && free_pages_stay_whole(), "{place:?}: {ending}");
            release_all().succeeded();
            assert_eq!(free_2m_pages(), PAGES, "{place:?}: {ending}");
        }
        release(1);

        end_job(HOST, kill);
        shell("ipcrm --all=shm");
        assert!(!free_pages_stay_whole(), "the canary sees nothing of pages that were freed");
        release(1);

        end_job(HOST, &format!("{kill}; echo 1 >/sys/bus/pci/devices/{ADDRESS}/remove"));
        release_all().failed_with(&["they are kept", "/sys/bus/pci/rescan"]);
        assert!(free_2m_pages() < PAGES && free_pages_stay_whole());
        shell("echo 1 >/sys/bus/pci/rescan");
        release_all().succeeded();
        assert_eq!(free_2m_pages(), PAGES);

        bind(1, "phys");
        job(&["unshare", "--ipc"]).run().failed_with(&["IPC namespace", "--ipc=host"]);
        let mut doctor = Command::new("unshare");
        run(doctor.arg("--ipc").arg(nvfio().get_program()).arg("doctor")).said(&["--ipc=host"]);
        shell("echo 1 >/proc/sys/kernel/shm_rmid_forced");
        job(HOST).run().failed_with(&["kernel.shm_rmid_forced=0"]);
    });
}

/// Kills the engine or a sweep, in each mode and place by turns, and then puts the machine back.
fn kill_engines_and_sweeps(kills: usize) {
    let options =
        ["--drive", "iops=100", "--hugepages-2m", "0", "--hugepages-1g", "0", "--timeout", "2h"];
    in_guest(&options, || {
        let job = "rw=randread iodepth=64 time_based runtime=600";
        shell(&format!("printf '%s\\n' [a] {job} >/run/job.fio"));
        let settings = || {
            shell(&format!(
                "cd /sys/bus/pci/devices/{ADDRESS}; readlink driver; ls /dev/nvme*
                 cat driver_override iommu_group/type /proc/sys/vm/nr_hugepages /proc/sysvipc/shm"
            ))
        };
        let found = settings();
        let mut random = fastrand::Rng::with_seed(200);
        let mut with_io_in_flight = 0;
        for kill in 0..kills {
            let (is_sweep, mode) = (kill % 2 == 1, MODES[kill / 2 % 3]);
            let place = [MOUNT_NAMESPACE, PID_NAMESPACE, HOST][(kill + kill / 6) % 3];
            let what = format!("kill {kill}: {mode} in {place:?}, of a sweep: {is_sweep}");
            let options = format!("[a] filename={FIRST} dma_mode={mode} dma_page_size=2m {job}");
            let (mut fio, mut sweep) = (Fio::new(&options).under(place), Command::new(place[0]));
            let command = if is_sweep {
                sweep.args(&place[1..]).arg(nvfio().get_program());
                sweep.args(["sweep", "/run/job.fio", "--device", ADDRESS, "--modes", mode]);
                sweep.args(["--page-sizes", "2m", "--out", &format!("/run/out-{kill}")])
            } else {
                shell(&format!("echo {PAGES} >/proc/sys/vm/nr_hugepages"));
                bind(1, mode);
                fio.command()
            };
            let mut child = command.process_group(0).stderr(Stdio::null()).spawn().unwrap();
            // Half of the kills come at any step of the start, and the others once pages are in use.
            let has_buffers =
                || shell("cat /proc/sys/vm/nr_hugepages").parse() != Ok(free_2m_pages());
            let latest = if is_sweep { 8000 } else { 2000 };
            if kill % 4 < 2 {
                eventually(|| has_buffers().then_some(()));
                sleep(Duration::from_millis(random.u64(500..1000)));
            } else {
                sleep(Duration::from_millis(random.u64(..latest)));
            }
            with_io_in_flight += usize::from(has_buffers());
            assert_eq!(child.try_wait().unwrap(), None, "{what}");
            // A sweep that is killed alone leaves its fio to end in order.
            let victim = if random.bool() { "" } else { "-" };
            shell(&format!("kill -9 {victim}{}", child.id()));
            child.wait().unwrap();
            fio_has_ended();
            assert!(free_pages_stay_whole(), "{what}: the drive wrote to freed memory");
            release_all().succeeded();
            if !is_sweep {
                assert_eq!(free_2m_pages(), PAGES, "{what}");
                shell("echo 0 >/proc/sys/vm/nr_hugepages");
            }
            assert_eq!(settings(), found, "{what}");
        }
        println!("{kills} kills, {with_io_in_flight} of them with DMA memory in use");
    });
}

#[test]
fn a_few_kills_of_engines_and_sweeps() {
    kill_engines_and_sweeps(6);
}

#[test]
#[ignore = "takes half an hour: scripts/soak runs it"]
fn a_soak_of_two_hundred_kills_of_engines_and_sweeps() {
    kill_engines_and_sweeps(200);
}
