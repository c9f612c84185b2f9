//! `nvfio sweep --device`, as root among drives that matter.

use std::fs;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use nvfio_testkit::{eventually, in_guest, run, shell};

use crate::workspace::Workspace;

/// Two small drives, and no hugepages but those that a sweep reserves.
const GUEST: &[&str] = &[
    "--drive=size=32m",
    "--drive=size=32m",
    "--hugepages-2m=0",
    "--hugepages-1g=0",
    "--memory=1g",
];
const FIRST: &str = "/sys/bus/pci/devices/0000:01:00.0";
const SECOND: &str = "/sys/bus/pci/devices/0000:02:00.0";

/// The block device that the kernel has now for a drive.
fn node(drive: &str) -> String {
    shell(&format!("basename {drive}/nvme/nvme*/nvme*n1 | sed s,^,/dev/,"))
}

fn checksum(drive: &str) -> String {
    shell(&format!("dd if={} bs=1M iflag=direct status=none | cksum", node(drive)))
}

/// All that a sweep changes on the machine.
fn settings() -> String {
    shell(&format!(
        "cd {FIRST}; readlink driver || true; cat driver_override iommu_group/type /proc/sys/vm/nr_hugepages"
    ))
}

fn fio_is_running() -> bool {
    let is_fio = |process: fs::DirEntry| {
        let command = fs::read_to_string(process.path().join("cmdline"));
        command.is_ok_and(|command| command.contains("--eta=never"))
    };
    fs::read_dir("/proc").unwrap().flatten().any(is_fio)
}

#[test]
fn only_the_chosen_drive_is_written_and_only_on_request() {
    in_guest(GUEST, || {
        let here = Workspace::with_job(
            "[global] filename=/dev/nvme1n1 rw=write size=1m bs=64k [a] [b] filename=0000.02.00.0",
        );
        shell("PATH=$PATH:/sbin; mkfs.ext4 -qL precious /dev/nvme0n1; mkfs.ext4 -q /dev/nvme1n1");
        let (first, second) = (checksum(FIRST), checksum(SECOND));
        let sweep = "sweep job.fio --device /dev/nvme0n1 --page-sizes 2m --repeat 1";
        here.nvfio(sweep).failed_with(&["--destroy-data", "ext4 \"precious\"", "serial nvfio1"]);
        here.nvfio(&format!("{sweep} --set rw=read --precondition"))
            .failed_with(&["--destroy-data"]);
        assert_eq!(checksum(FIRST), first);
        shell("mount -o ro /dev/nvme0n1 /mnt");
        here.nvfio(&format!("{sweep} --destroy-data")).failed_with(&["mounted"]);
        shell("umount /mnt");

        // While the first drive is away from the kernel, the second comes back under its name.
        let renumber = format!(
            "[ ! -e {FIRST}/nvme ] || exit 0
             for step in unbind bind; do echo 0000:02:00.0 >/sys/bus/pci/drivers/nvme/$step; done"
        );
        let renumber = here.script("renumber", &renumber);
        here.write(
            "job.fio",
            &format!("{}\nexec_postrun={}", here.read("job.fio"), renumber.display()),
        );
        let sweep = format!("{sweep} --modes vfio,io_uring --destroy-data --require-all --out out");
        here.nvfio(&sweep).failed_with(&["--allow exec_postrun"]);
        here.nvfio(&format!("{sweep} --allow exec_postrun"))
            .succeeded()
            .said(&["Overwriting 0000:01:00.0/1", "was /dev/nvme0n1, and is now /dev/nvme1n1"]);
        assert_eq!((&*node(FIRST), &*node(SECOND)), ("/dev/nvme1n1", "/dev/nvme0n1"));
        assert_ne!(checksum(FIRST), first);
        here.nvfio(&sweep.replace("--out out", "--allow exec_postrun")).failed_with(&[
            "/dev/nvme0n1 has moved: it was 0000:01:00.0/1, and is now 0000:02:00.0/1",
        ]);
        assert!(!here.read("out/run.json").contains("\"/dev/nvme0n1\""), "a command to repeat");

        here.write(
            "log",
            "fio version 2 iolog\n/dev/nvme0n1 add\n/dev/nvme0n1 open\n/dev/nvme0n1 write 0 4096\n",
        );
        here.write("job.fio", "[replay]\nread_iolog=log");
        let replay =
            "sweep job.fio --device 01:00.0 --modes io_uring --repeat 1 --allow read_iolog";
        here.nvfio(replay).failed_with(&["--destroy-data"]);
        here.nvfio(&format!("{replay} --destroy-data")).succeeded();
        assert_eq!(checksum(SECOND), second);
    });
}

#[test]
fn the_machine_is_put_back_after_any_end_and_the_sweep_resumes() {
    in_guest(GUEST, || {
        let here = Workspace::with_job("[a] rw=randread time_based runtime=300ms");
        let sweep = "sweep job.fio --device 0000:01:00.0 --modes phys,vfio --page-sizes 2m \
                     --repeat 2 --out out --resume";
        let found = settings();
        let stop_after = |run: &str, signal| {
            let mut child = here.command(sweep).stderr(Stdio::null()).spawn().unwrap();
            eventually(|| {
                assert!(child.try_wait().unwrap().is_none(), "the sweep ended by itself");
                (here.path(run).exists() && fio_is_running()).then_some(())
            });
            kill(Pid::from_raw(child.id().try_into().unwrap()), signal).unwrap();
            child.wait().unwrap().code()
        };

        assert_eq!(stop_after("out/runs/001-1.nvfio.json", Signal::SIGINT), Some(130));
        assert_eq!(settings(), found);
        let kept = here.read("out/runs/001-1.fio.json");

        assert_eq!(stop_after("out/runs/002-1.nvfio.json", Signal::SIGKILL), None);
        assert_ne!(settings(), found);
        // The orphaned fio holds the drive until it has drained.
        eventually(|| (!fio_is_running()).then_some(()));
        here.nvfio("release").succeeded();
        assert_eq!(settings(), found);

        here.nvfio(sweep).succeeded();
        assert_eq!(here.summary("out", "mode repeats"), ["phys 2", "vfio 2"]);
        assert_eq!(here.read("out/runs/001-1.fio.json"), kept);
        assert_eq!(settings(), found);

        here.nvfio(
            "sweep job.fio --device 01:00.0 --modes phys --page-sizes 2m --spans 2m,1t --bs 1000",
        )
        .failed_with(&["more than all memory", "1 of 2 cells failed"]);
        assert_eq!(settings(), found);
    });
}

#[test]
fn layouts_and_preconditioning_reach_the_right_drives() {
    in_guest(GUEST, || {
        let here = Workspace::with_job("[global] size=1m bs=64k [a] [b] stonewall rw=write");
        let sweep = |out: &str, flags: &str| {
            here.nvfio(&format!(
                "sweep job.fio --device 01:00.0 02:00.0 --page-sizes 4k --repeat 1 --destroy-data \
                 --require-all --out {out} {flags}"
            ))
            .succeeded();
            here.summary(out, "job device")
        };
        let [one, two] = ["0000:01:00.0/1", "0000:02:00.0/1"];
        let each = ["a", "b"].map(|job| [one, two].map(|drive| format!("{job} {drive}"))).concat();
        assert_eq!(sweep("each", "--modes iommufd"), each);
        let striped = sweep("stripe", "--modes vfio,io_uring --layout stripe");
        assert!(
            striped.len() == 4 && striped.iter().all(|row| row.contains(one) && row.contains(two))
        );
        let apart = sweep("apart", "--modes io_uring --layout per-section");
        assert_eq!(apart, [format!("a {one}"), format!("b {two}")]);

        // The jobs stay in the first megabyte.
        let end_is_empty = || {
            [FIRST, SECOND].map(|drive| {
                let read = format!("dd if={} bs=1M skip=31 iflag=direct status=none", node(drive));
                shell(&format!("{read} | tr -d '\\0' | wc -c")) == "0"
            })
        };
        assert_eq!(end_is_empty(), [true, true]);
        sweep("filled", "--modes vfio --precondition --set rw=read");
        assert_eq!(end_is_empty(), [false, false]);
        sweep("emptied", "--modes io_uring --precondition --set rw=write");
        assert_eq!(end_is_empty(), [true, true]);
    });
}

#[test]
fn drives_keep_their_names_and_udev_starts_nothing_under_a_job() {
    in_guest(&[GUEST, &["--udev"]].concat(), || {
        let here = Workspace::with_job("[a] rw=write offset=16m size=1m bs=64k");
        let names = || [FIRST, SECOND].map(node);
        // Against the order of their addresses.
        shell(
            "cd /sys/bus/pci/drivers/nvme; for n in 1 2; do echo 0000:0$n:00.0 >unbind; done
             for n in 2 1; do echo 0000:0$n:00.0 >bind; done",
        );
        eventually(|| fs::exists("/dev/ng1n1").unwrap().then(|| shell("udevadm settle")));
        let found = names();
        assert_eq!(found, ["/dev/nvme1n1", "/dev/nvme0n1"]);
        let sweep = "sweep job.fio --page-sizes 4k --repeat 1 --destroy-data --modes";
        here.nvfio("bind 01:00.0 02:00.0 --mode vfio").succeeded();
        here.nvfio("release").succeeded();
        assert_eq!(names(), found);

        // udev looks at a drive that was written, and can be slow at it.
        let rules = "/run/udev/rules.d/50-slow.rules";
        let slow = r#"ACTION=="change", KERNEL=="nvme?n1", PROGRAM="/bin/sh -c 'sleep 4 <%N'""#;
        fs::create_dir_all("/run/udev/rules.d").unwrap();
        fs::write(rules, slow).unwrap();
        shell("udevadm control --reload");
        here.nvfio(&format!("{sweep} vfio,io_uring --device /dev/nvme1n1 /dev/nvme0n1"))
            .succeeded();
        assert_eq!(names(), found);
        shell(&format!("rm {rules}; udevadm control --reload"));

        // One that goes back alone gets the lowest number.
        here.nvfio("bind 01:00.0 02:00.0 --mode vfio").succeeded();
        here.nvfio("release 01:00.0")
            .succeeded()
            .said(&["was /dev/nvme1n1, and is now /dev/nvme0n1"]);
        here.nvfio("release").succeeded();
        let link = "/dev/disk/by-id/nvme-QEMU_NVMe_Ctrl_nvfio2";
        here.nvfio(&format!("{sweep} vfio --device /dev/nvme0n1"))
            .failed_with(&["has moved", &format!("the former 0000:02:00.0/1 or {link}")]);
        here.nvfio(&format!("{sweep} vfio --device {link} --out link"))
            .succeeded()
            .said(&["Overwriting 0000:02:00.0/1"]);

        shell(
            "mdadm --create /dev/md0 --run --level 1 --force --raid-devices 1 /dev/nvme0n1
             udevadm settle; mdadm --stop /dev/md0; udevadm settle",
        );
        let data = || {
            shell(&format!("dd if={} bs=1M skip=16 iflag=direct status=none | cksum", node(FIRST)))
        };
        let before = data();
        let sweep = format!("{sweep} io_uring --device 01:00.0 --out array");
        let stopped = here.nvfio(&sweep);
        stopped.failed_with(&["is held by md", "udev starts arrays", "--resume", "Report:"]);
        assert_eq!(data(), before);

        let (_, remedy) = stopped.stderr.split_once("until the next boot: ").unwrap();
        let remedy = remedy.lines().next().unwrap().replace("sudo ", "");
        shell(&format!("mdadm --stop --scan; {remedy}"));
        here.nvfio(&format!("{sweep} --resume")).succeeded();
        assert_ne!(data(), before);
        assert_eq!(shell(&format!("cat {FIRST}/iommu_group/type")), "DMA");
    });
}

#[test]
fn drives_leave_the_kernel_together() {
    in_guest(GUEST, || {
        let here = Workspace::with_job("[a] rw=read size=64k");
        // It is called for each drive as that arrives at vfio-pci, and waits there for the other.
        let script = format!(
            "bound() {{ readlink {FIRST}/driver {SECOND}/driver | grep -c vfio-pci; }}
             [ $(bound) != 0 ] && [ ! -e /run/together ] && [ ! -e /run/alone ] || exit 0
             for _ in $(seq 100); do [ $(bound) = 2 ] && exec touch /run/together; sleep 0.2; done
             touch /run/alone"
        );
        let udevadm = here.script("udevadm", &script);
        shell(&format!("mkdir /run/udev; cp {} /usr/sbin", udevadm.display()));
        let sweep =
            "sweep job.fio --device 01:00.0 02:00.0 --modes vfio --page-sizes 4k --repeat 1";
        here.nvfio(sweep).succeeded();
        assert!(fs::exists("/run/together").unwrap() && !fs::exists("/run/alone").unwrap());
    });
}

#[test]
fn a_sweep_that_cannot_put_the_machine_back_or_save_its_results_says_so() {
    in_guest(GUEST, || {
        let here = Workspace::with_job("[a] rw=read size=1m bs=64k");
        let sweep = "sweep job.fio --device 01:00.0 --modes io_uring --allow exec_postrun";
        let opener =
            here.script("opener", "sleep 1000 </dev/nvme0n1 >/dev/null 2>&1 & echo $! >pid");
        here.nvfio(&format!(
            "{sweep} --repeat 1 --out held --set exec_postrun={}",
            opener.display()
        ))
        .failed_with(&["cannot put the machine back", "is open in sleep", "Report:"]);
        assert_eq!(here.summary("held", "mode repeats"), ["io_uring 1"]);
        shell(&format!("kill {}", here.read("pid")));
        here.nvfio("release").succeeded();

        let full = here.path("full");
        shell(&format!("mkdir {0}; mount -t tmpfs -o size=40k x {0}", full.display()));
        let sweep = "sweep job.fio --device sim --page-sizes 4k --repeat 4 --out full";
        here.nvfio(sweep).failed_with(&["No space left on device", "--resume"]);
        let kept = here.read("full/runs/001-1.fio.json");
        shell(&format!("mount -o remount,size=4m {}", full.display()));
        here.nvfio(&format!("{sweep} --resume")).succeeded();
        assert_eq!(here.summary("full", "repeats"), ["4"]);
        assert_eq!(here.read("full/runs/001-1.fio.json"), kept);

        let as_sudo = |out: &str| {
            let mut sweep =
                here.command(&format!("sweep job.fio --device sim --repeat 1 --out {out}"));
            run(sweep.env("SUDO_UID", "1234").env("SUDO_GID", "56"))
        };
        let owners =
            |folder: &str| here.bash(&format!("find {folder} -printf '%U:%G\\n' | sort -u"));
        as_sudo("new/results").succeeded();
        assert_eq!(owners("new"), "1234:56");
        here.bash(
            "mkdir -p planted files root/empty; touch root/file; ln -s ../root/empty planted/runs",
        );
        here.bash("ln -s ../root/file files/report.html; ln root/file files/summary.md");
        as_sudo("planted").failed_with(&["planted/runs is a link"]);
        as_sudo("files").failed_with(&["will not replace it"]);
        assert_eq!(
            (&*owners("root"), &*here.bash("find root -type f -empty")),
            ("0:0", "root/file")
        );
    });
}

#[test]
fn a_drives_warnings_and_settings_are_recorded_under_either_driver() {
    let degraded = ["--qemu-arg=-global", "--qemu-arg=nvme.smart_critical_warning=4"];
    in_guest(&[GUEST, &degraded].concat(), || {
        let here = Workspace::with_job("[a] size=64k");
        let poll_queues = || shell("cat /sys/module/nvme/parameters/poll_queues");
        shell(
            "echo 0 >/sys/module/nvme/parameters/poll_queues
             for step in unbind bind; do echo 0000:01:00.0 >/sys/bus/pci/drivers/nvme/$step; done",
        );
        eventually(|| fs::exists("/dev/nvme0n1").unwrap().then_some(()));
        let grid = "--modes vfio,io_uring-poll --page-sizes 4k --repeat 1 --require-all";
        here.nvfio(&format!("sweep job.fio --device 01:00.0 {grid} --out out"))
            .succeeded()
            .said(&["A warning from drive 0000:01:00.0: its reliability is degraded."]);
        let rows = here.rows("out/summary.csv");
        assert!(rows.len() > 1 && rows.iter().all(|row| row["remarks"].contains("drive warned")));
        let settings = &here.json("out/run.json")["platform"]["drives"][0]["settings"];
        assert!(settings[0] == "write cache on" && settings.to_string().contains("ASPM off"));
        assert_eq!(poll_queues(), "0");
    });
}

#[test]
fn kernel_engines_get_their_own_queues_and_the_sweep_knows_its_drive_and_its_scratch_space() {
    let drives = ["--drive=size=32m,queue-pairs=3", "--drive=size=32m,serial=TAKEN", "--cpus", "2"];
    in_guest(&[&drives, &GUEST[2..]].concat(), || {
        let here = Workspace::with_job("[a] size=64k");
        let grid = "--modes io_uring,io_uring-poll,io_uring_cmd --repeat 2 --require-all";
        here.nvfio(&format!("sweep job.fio --device 01:00.0 {grid} --out queues"))
            .succeeded()
            .said(&["2 queues for io_uring"]);
        let queues = here.summary("queues", "mode kernel_queues");
        assert_eq!(queues, ["io_uring 2", "io_uring-poll 2", "io_uring_cmd 2"]);
        let polling =
            "cat /sys/module/nvme/parameters/poll_queues /sys/block/nvme0n1/queue/io_poll";
        assert_eq!(shell(polling), "2\n1");

        shell(&format!(
            "echo 0000:02:00.0 >{SECOND}/driver/unbind; echo vfio-pci >{SECOND}/driver_override
             echo 0000:02:00.0 >/sys/bus/pci/drivers_probe"
        ));
        let here =
            Workspace::with_job("[a] rw=write bs=1m numjobs=2 size=25% filename_format=f$jobnum");
        let sweep = "sweep job.fio --device 02:00.0 --modes vfio --page-sizes 4k --repeat 1";
        here.nvfio(&format!("{sweep} --destroy-data=TAKEN --out taken")).succeeded();
        let drive = &here.json("taken/run.json")["platform"]["drives"][0];
        assert!(drive["capacity"] == 32 << 20 && drive["block_size"] == 512, "{drive}");

        // There is room for the job file, and not for fio's JSON.
        here.bash("mkdir small && mount -t tmpfs -o size=8k none small");
        let mut full = here.command(&format!("{sweep} --destroy-data --out full"));
        let full = nvfio_testkit::run(full.env("TMPDIR", here.path("small")));
        here.bash("umount small");
        full.failed_with(&["No space left", "TMPDIR"]);
        assert!(here.json("full/run.json")["cells"][0]["problem"].is_null());
    });
}
