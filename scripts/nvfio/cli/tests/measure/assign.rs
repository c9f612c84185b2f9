//! `sweep --assign`, with the guest as the host of a guest of its own. Each of those takes half a
//! minute to boot, so most of this is for `scripts/test-assign`. `scripts/test` runs those named
//! `each_way`, one at a time.

use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use nvfio_testkit::{eventually, in_guest, shell};
use serde_json::json;

use crate::workspace::{Row, Workspace, number};

const DRIVE: &str = "0000:01:00.0";
const HOST: [&str; 4] = ["--nested", "--memory=2g", "--hugepages-1g=0", "--hugepages-2m=0"];
const VERIFIED: &str = "rw=randwrite size=256k iodepth=4 verify=crc32c verify_state_save=0";

fn in_host(drives: &[&str], body: impl FnOnce()) {
    in_guest(&[&HOST, drives].concat(), body);
}

/// By the kernel's count, in all processes.
fn pinned_pages() -> u64 {
    let sum = "/nr_foll_pin_acquired/ {n += $2} /nr_foll_pin_released/ {n -= $2} END {print n}";
    shell(&format!("awk '{sum}' /proc/vmstat")).parse().unwrap()
}

#[track_caller]
fn assert_restored() {
    let driver = shell(&format!("basename $(readlink /sys/bus/pci/devices/{DRIVE}/driver)"));
    assert_eq!((&*driver, pinned_pages()), ("nvme", 0));
}

/// Verifies in a guest, and then reads what it wrote under this kernel's driver.
fn verify(assign: &str, flags: &str) -> Vec<Row> {
    let here = Workspace::with_job(&format!("[a'b$(x] {VERIFIED}"));
    let read_back =
        "fio --name=a --filename=/dev/nvme0n1 --direct=1 --size=256k --rw=read --verify=crc32c";
    here.bash(&format!("blkdiscard /dev/nvme0n1; if {read_back}; then exit 1; fi"));
    let sweep = format!("sweep job.fio --device {DRIVE} --assign {assign} {flags}");
    here.nvfio(&format!("{sweep} --repeat 1 --destroy-data --require-all --out out")).succeeded();
    assert_restored();
    here.bash(read_back);
    println!("{}", here.read("out/summary.md"));
    assert_eq!(here.json("out/run.json")["version"], 3);
    let mut rows = here.rows("out/summary.csv");
    rows.retain(|row| row["direction"] == "write");
    assert!(rows.iter().all(|row| row["assign"] == assign && number(row, "vm_start_ns") > 0.0));
    rows
}

#[track_caller]
fn cell<'a>(rows: &'a [Row], policy: &str, sidecore: bool) -> &'a Row {
    rows.iter()
        .find(|row| row["policy"] == policy && row["sidecore"] == sidecore.to_string())
        .unwrap()
}

/// Per I/O.
fn traps_and_pins(row: &Row) -> [f64; 2] {
    ["traps_per_io", "host_pin_calls_per_io"].map(|column| number(row, column))
}

#[test]
fn each_way_a_lent_drive_verifies_and_traps_for_each_map_and_unmap() {
    in_host(&["--drive=size=16m"], || {
        let rows = verify("lent", "--page-sizes 4k --policies strict,tracked,copy");
        assert_eq!(traps_and_pins(cell(&rows, "strict", false)), [2.0, 1.0]);
        assert_eq!(traps_and_pins(cell(&rows, "copy", false)), [0.0, 0.0]);
        // Of a guest of 512 MiB.
        assert!(rows.iter().all(|row| (2e6..5e6).contains(&number(row, "host_pinned_bytes"))));
    });
}

#[test]
#[ignore = "scripts/test-assign runs it"]
fn with_the_sidecore_a_lent_drive_makes_no_traps() {
    in_host(&["--cpus", "2", "--drive=size=16m"], || {
        let rows = verify("lent", "--page-sizes 4k --policies strict,tracked --sidecore on");
        assert_eq!(traps_and_pins(cell(&rows, "strict", true)), [0.0, 1.0]);
        assert_eq!(traps_and_pins(cell(&rows, "tracked", true))[0], 0.0);
    });
}

#[test]
fn each_way_a_pinned_guest_verifies_with_all_its_memory_pinned() {
    in_host(&["--drive=size=16m"], || {
        let rows = verify("pinned", "--modes phys");
        assert!(number(&rows[0], "host_pinned_bytes") >= f64::from(510 << 20));
        assert_eq!(traps_and_pins(&rows[0]), [0.0, 0.0]);
    });
}

#[test]
fn each_way_a_guest_behind_an_emulated_iommu_verifies_and_its_host_pins_for_each_io() {
    in_host(&["--drive=size=16m"], || {
        let rows = verify("viommu", "--modes iommufd --page-sizes 4k --policies strict");
        let [traps, pins] = traps_and_pins(&rows[0]);
        assert!(traps >= 2.0 && pins == 1.0 && number(&rows[0], "host_pinned_bytes") < 5e6);
    });
}

/// Verifies in a guest, whose largest mapping here must be of `page` bytes by the kernel's trace. A
/// piece is physically contiguous, and is mapped with the largest pages that fit it.
fn host_mappings(assign: &str, flags: &str, page: u64) {
    let trace =
        "cd /sys/kernel/tracing; echo >trace; echo 8192 >buffer_size_kb; cd events/iommu/map";
    shell(&format!("{trace}; echo 'size >= 2097152' >filter; echo 1 >enable"));
    let rows = verify(assign, &format!("{flags} --page-sizes {page}"));
    assert!(rows.iter().all(|row| row["host_page_size"] == page.to_string()));
    let field = |line: &str, name: &str| {
        let value = line.split_once(name).unwrap().1.split(' ').next().unwrap();
        value
            .strip_prefix("0x")
            .map_or_else(|| value.parse(), |hex| u64::from_str_radix(hex, 16))
            .unwrap()
    };
    let largest_page = |line: &str| {
        let [iova, physical, size] = ["iova=", "paddr=", "size="].map(|name| field(line, name));
        let fits = |page: &u64| {
            iova.abs_diff(physical) % page == 0
                && iova.next_multiple_of(*page) + page <= iova + size
        };
        [1 << 30, 2 << 20].into_iter().find(fits).unwrap_or(4096)
    };
    let pieces = shell("grep paddr= /sys/kernel/tracing/trace || true");
    assert_eq!(pieces.lines().map(largest_page).max().unwrap_or(4096), page, "{assign}: {pieces}");
}

#[test]
#[ignore = "scripts/test-assign runs it"]
fn the_host_maps_pages_of_the_size_on_the_label() {
    in_host(&["--drive=size=16m"], || {
        host_mappings("pinned", "--modes phys", 2 << 20);
        for page in [4096, 2 << 20] {
            host_mappings("viommu", "--modes vfio", page);
            host_mappings("lent", "--policies static,tracked,copy", page);
        }
    });
}

#[test]
#[ignore = "scripts/test-assign runs it"]
fn the_host_maps_gigantic_pages_too() {
    in_guest(
        &["--nested", "--memory=8g", "--hugepages-1g=4", "--hugepages-2m=0", "--drive=size=16m"],
        || {
            host_mappings("pinned", "--modes phys", 1 << 30);
            host_mappings("viommu", "--modes vfio", 1 << 30);
        },
    );
}

#[test]
fn what_makes_no_sense_without_a_drive_or_a_guest_is_skipped_or_refused() {
    let here = Workspace::with_job("[a] size=1m");
    here.nvfio(
        "sweep job.fio --device sim --page-sizes 2m --assign none,lent --repeat 1 --out out",
    )
    .succeeded()
    .said(&["the simulator cannot be given to a guest"]);
    assert_eq!(here.summary("out", "assign"), ["none"]);
    here.nvfio("sweep job.fio --vm --count --assign lent").failed_with(&["Remove --assign"]);
    here.nvfio("sweep job.fio --device sim --kvm").failed_with(&["this run has none"]);
    here.nvfio("sweep job.fio --vm --guest-memory 1g").failed_with(&["guests of --assign"]);
    here.nvfio("agent --in-guest").failed_with(&["only a sweep starts this"]);
}

/// A KVM guest on emulated CPU 0 resets its host now and then.
#[test]
fn an_emulated_host_keeps_programs_off_its_first_cpu() {
    in_host(&["--cpus", "2", "--drive=null"], || {
        assert_eq!(shell("awk '/^Cpus_allowed_list/ {print $2}' /proc/self/status"), "1-2");
    });
}

#[test]
fn where_no_guest_can_run_its_cells_are_skipped_with_the_remedy() {
    in_host(&["--drive=null"], || {
        let here = Workspace::with_job("[a] size=1m");
        let sweep = format!("sweep job.fio --device {DRIVE} --assign lent --page-sizes 2m");
        let mut forbidden = here.command(&format!("{sweep} --out a"));
        nvfio_testkit::run(forbidden.env("NVFIO_NO_KVM", "1"))
            .failed_with(&["NVFIO_NO_KVM forbids"]);
        let too_small = here.nvfio(&format!("{sweep} --guest-memory 64m --out b"));
        too_small.failed_with(&["raise --guest-memory"]);
        // Nothing is left of the memory that hugepages could be made of.
        shell("mount -o remount,size=2g /dev/shm; fallocate -l 1200m /dev/shm/ballast");
        here.nvfio(&format!("{sweep} --guest-memory 1g --out c"))
            .failed_with(&["its guest needs 512 free 2m pages"]);
    });
}

#[test]
#[ignore = "scripts/test-assign runs it"]
fn every_policy_and_the_kernels_engines_verify_in_each_guest() {
    in_host(&["--drive=size=16m"], || {
        let policies = "--policies static,strict,shared,deferred,async,optimistic,tracked";
        assert_eq!(verify("lent", &format!("{policies} --page-sizes 4k,2m")).len(), 14);
        assert_eq!(
            verify("viommu", &format!("{policies} --page-sizes 4k --modes vfio,io_uring")).len(),
            9
        );
        assert_eq!(verify("pinned", "--modes io_uring,io_uring-poll,io_uring_cmd").len(), 3);
    });
}

#[test]
#[ignore = "scripts/test-assign runs it"]
fn one_job_spans_two_lent_drives_with_large_ios() {
    in_host(&["--drive=size=64m", "--drive=size=64m"], || {
        let here = Workspace::with_job(
            "[a] rw=randwrite size=24m bs=3m iodepth=2 dma_span=12m verify=crc32c",
        );
        here.nvfio(
            "sweep job.fio --device 02:00.0,01:00.0 --layout stripe --assign lent --page-sizes 4k \
             --policies static,deferred,tracked --repeat 1 --destroy-data --require-all --out out",
        )
        .succeeded();
        assert_eq!(here.rows("out/summary.csv").len(), 6);
        assert_restored();
    });
}

#[test]
#[ignore = "scripts/test-assign runs it"]
fn once_warm_tracked_makes_no_traps_and_pins_a_twentieth_of_what_pinned_does() {
    in_host(&["--drive=null"], || {
        let here = Workspace::with_job(
            "[a] rw=randread iodepth=8 number_ios=40000 dma_span=64m dma_span_order=hot:4m",
        );
        here.nvfio(&format!(
            "sweep job.fio --device {DRIVE} --assign pinned,lent --modes phys --page-sizes 4k,2m \
             --policies tracked --repeat 1 --require-all --out out"
        ))
        .succeeded();
        println!("{}", here.read("out/summary.md"));
        let rows = here.rows("out/summary.csv");
        let all = number(cell(&rows, "static", false), "host_pinned_bytes");
        for row in rows.iter().filter(|row| row["assign"] == "lent") {
            assert!(
                traps_and_pins(row).iter().all(|count| (1e-5..0.01).contains(count)),
                "{row:?}"
            );
            assert!(number(row, "host_pinned_bytes") < all / 20.0, "{row:?}");
        }
    });
}

/// The commands of docs/virtual-machines.md, with `nvfio vm` as the user's own machine.
#[test]
#[ignore = "scripts/test-assign runs it"]
fn a_machine_of_the_users_own_reads_a_lent_drive_and_gives_it_back() {
    in_host(&["--drive=null"], || {
        let here = Workspace::with_job("");
        let lend = format!("lend {DRIVE} --socket /run/drive.sock --quota 1g");
        let mut server = here.command(&lend).spawn().unwrap();
        eventually(|| std::fs::exists("/run/drive.sock").unwrap().then_some(()));
        shell("modprobe kvm_amd");
        let drive = json!({
            "driver": "vfio-user-pci", "addr": "0x10", "x-msg-timeout": 60_000,
            "socket": {"type": "unix", "path": "/run/drive.sock"},
        });
        let mut machine = here.command(
            "vm --kvm --nested --cpus 1 --memory 1g --hugepages-1g 0 --hugepages-2m 0 --iommu none",
        );
        for (option, value) in [
            ("-object", "memory-backend-memfd,id=ram,size=1G,share=on"),
            ("-machine", "memory-backend=ram"),
            ("-boot", "strict=on"),
            ("-device", &drive.to_string()),
        ] {
            machine.args([option, value].map(|word| format!("--qemu-arg={word}")));
        }
        let script = "$0 bind 0000:00:10.0 --mode phys
            echo 64 >/proc/sys/vm/nr_hugepages
            fio --ioengine=$($0 engine-path) --filename=0000.00.10.0 --name=a --rw=randread \
                --number_ios=1000 --dma_policy=tracked";
        let program = machine.get_program().to_owned();
        nvfio_testkit::run(machine.args(["--", "sh", "-ec", script]).arg(program))
            .succeeded()
            .said(&["issued rwts: total=1000,0,0,0"]);
        assert!(server.wait().unwrap().success());
        assert_restored();
    });
}

/// Returns once its guest's drive is running.
fn start_endless_sweep(here: &Workspace, assign: &str) -> Child {
    let flags = format!(
        "sweep job.fio --device {DRIVE} --assign {assign} --modes phys --page-sizes 2m --repeat 1"
    );
    let sweep =
        here.command(&format!("{flags} --out out --resume")).stdout(Stdio::null()).spawn().unwrap();
    let has_begun = |_: &u32| {
        sleep(Duration::from_secs(1));
        !shell("find /tmp/.tmp*/.tmp* -name messages || true").is_empty() && pinned_pages() > 0
    };
    (0..600).find(has_begun).expect("a guest with a fio in it");
    sleep(Duration::from_secs(15));
    sweep
}

fn child_with(parent: &Child, word: &str) -> Pid {
    let children = shell(&format!("cat /proc/{}/task/*/children", parent.id()));
    let has_word =
        |id: &&str| std::fs::read_to_string(format!("/proc/{id}/cmdline")).unwrap().contains(word);
    Pid::from_raw(children.split_whitespace().find(has_word).unwrap().parse().unwrap())
}

#[test]
#[ignore = "scripts/test-assign runs it"]
fn a_kill_of_guest_server_or_sweep_leaves_nothing_pinned_and_the_drive_restored() {
    in_host(&["--drive=null"], || {
        for (assign, victim) in [
            ("lent", "qemu"),
            ("lent", "--for-sweep"),
            ("lent", "sweep"),
            ("pinned", "sweep"),
            ("pinned", "Ctrl-C"),
        ] {
            let here = Workspace::with_job("[a] rw=randread iodepth=8 time_based runtime=1h");
            let mut sweep = start_endless_sweep(&here, assign);
            let (own, qemu) = (Pid::from_raw(sweep.id().cast_signed()), child_with(&sweep, "qemu"));
            let (process, signal, status) = match victim {
                "sweep" => (own, Signal::SIGKILL, None),
                "Ctrl-C" => (own, Signal::SIGINT, Some(130)),
                word => (child_with(&sweep, word), Signal::SIGKILL, Some(2)),
            };
            kill(process, signal).unwrap();
            assert_eq!(sweep.wait().unwrap().code(), status, "{victim}");
            if status.is_none() {
                eventually(|| here.nvfio("release").status.success().then_some(()));
                shell("rm -r $(dirname /tmp/.tmp*/marks)");
            }
            assert!(std::fs::read(format!("/proc/{qemu}/cmdline")).unwrap_or_default().is_empty());
            assert_restored();
        }
    });
}

#[test]
#[ignore = "scripts/test-assign runs it"]
fn a_study_that_may_use_kvm_asks_what_a_guest_costs() {
    in_host(&["--cpus", "2", "--drive=null", "--timeout=40m"], || {
        let here = Workspace::with_job("");
        let study = format!(
            "study --device {DRIVE} --kvm --max-span 4m --precision 40 --time 12m --out out"
        );
        let study = here.nvfio(&study);
        println!("{}", study.stdout);
        study.succeeded().said(&["What a virtual machine costs: ", "Under lent the host pinned"]);
        assert_restored();
    });
}
