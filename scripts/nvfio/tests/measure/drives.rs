//! `nvfio sweep --device`, as root among drives that matter.

use std::fs;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use nvfio_testkit::{eventually, in_guest, shell};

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
            .said(&["Overwriting 0000:01:00.0/1"]);
        assert_eq!((&*node(FIRST), &*node(SECOND)), ("/dev/nvme1n1", "/dev/nvme0n1"));
        assert_ne!(checksum(FIRST), first);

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
