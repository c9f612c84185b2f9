//! `nvfio doctor`, on machines that lack one thing or another.

use std::process::Command;

use nvfio_driver::units::Size;
use nvfio_testkit::{Finished, Fio, engine, in_guest, nvfio, run, shell};
use serde_json::Value;

use crate::support::{FIRST, SECOND, command, command_as_nobody, json, options, read};

/// The first drive's cell for `mode`, or for "MODE PAGE_SIZE".
#[track_caller]
fn cell(diagnosis: &Finished, name: &str) -> Value {
    let (mode, pages) = name.split_once(' ').map_or((name, None), |(m, p)| (m, Some(p)));
    let report = json(diagnosis);
    let mut cells = report["drives"][0]["cells"].as_array().unwrap().iter();
    cells.find(|cell| cell["mode"] == mode && cell["page_size"].as_str() == pages).unwrap().clone()
}

#[track_caller]
fn assert_cell(diagnosis: &Finished, name: &str, status: &str, words: &str) {
    let cell = cell(diagnosis, name);
    assert!(cell["status"] == status && cell["obstacles"].to_string().contains(words), "{cell}");
}

/// Runs the commands in a cell's remedies, as they are printed.
fn follow_remedies(diagnosis: &Finished, name: &str) {
    for obstacle in cell(diagnosis, name)["obstacles"].as_array().unwrap() {
        let (_, remedy) = obstacle["remedy"].as_str().unwrap().split_once(": ").unwrap();
        let script = format!("PATH=$(dirname \"$0\"):$PATH; sudo() {{ \"$@\"; }}; {remedy}");
        let mut sh = Command::new("sh");
        run(sh.args(["-ec", &script]).arg(nvfio().get_program()).env("USER", "nobody")).succeeded();
    }
}

#[test]
fn each_remedy_works_as_printed() {
    let bare = "--hugepages-2m 0 --hugepages-1g 0 --append nvme.poll_queues=0";
    in_guest(&options(bare), || {
        let arguments = format!("doctor {FIRST} --json");
        let diagnosis = command(&arguments);
        diagnosis.succeeded();
        assert_cell(&diagnosis, "io_uring", "ready", "");
        assert_cell(&diagnosis, "io_uring_cmd", "ready", "");
        assert_cell(&diagnosis, "io_uring-poll", "setup", "no poll queues");
        assert_cell(&diagnosis, "phys 1g", "setup", "free 1g pages: 0 on node 0");
        follow_remedies(&diagnosis, "io_uring-poll");
        assert_eq!(shell("cat /sys/block/nvme0n1/queue/io_poll"), "1");
        follow_remedies(&diagnosis, "iommufd 2m");
        assert_cell(&command(&arguments), "iommufd 2m", "ready", "");

        let diagnosis = command_as_nobody(&arguments);
        assert_cell(&diagnosis, "vfio 4k", "setup", "cannot open /dev/vfio/");
        assert_cell(&diagnosis, "vfio 1g", "setup", "may pin 8m");
        assert_cell(&diagnosis, "phys 2m", "setup", "need root");
        follow_remedies(&diagnosis, "iommufd 4k");
        assert_cell(&command_as_nobody(&arguments), "vfio 4k", "ready", "");

        // This kernel has IOMMUFD and no lockdown, so their traces in /dev and /sys are staged.
        shell(
            "rm /dev/iommu; mount -t tmpfs none /lib/modules; mount -t tmpfs none /sys/kernel/mm; mount --bind /sys/kernel /mnt
             mount -t tmpfs none /sys/kernel; ln -s /mnt/iommu_groups /sys/kernel/
             mkdir /sys/kernel/security; echo 'none [integrity]' >/sys/kernel/security/lockdown",
        );
        command("doctor").succeeded().said(&["no IOMMUFD", "Secure Boot", FIRST, SECOND]);
        command(&format!("bind {SECOND} --mode iommufd")).failed_with(&["no IOMMUFD"]);
        command(&format!("bind {SECOND} --mode phys")).failed_with(&["lockdown"]);
    });
}

#[test]
fn without_an_iommu_only_physical_addresses_run() {
    in_guest(&options("--iommu none"), || {
        let diagnosis = command("doctor --json");
        assert_cell(&diagnosis, "vfio 4k", "blocked", "intel_iommu=on");
        assert_cell(&diagnosis, "phys 2m", "setup", "--mode phys");
        command(&format!("bind {FIRST} --mode vfio")).failed_with(&["no IOMMU is active"]);
        command(&format!("bind {FIRST} --mode phys")).succeeded();
        command("release").succeeded().said(&["is on nvme: /dev/nvme0n1"]);

        shell("mkswap /dev/nvme0n1 1024; swapon /dev/nvme0n1");
        let diagnosis = command("doctor /dev/nvme0n1 --json");
        assert_eq!(diagnosis.status.code(), Some(1));
        assert_cell(&diagnosis, "phys 2m", "blocked", "/dev/nvme0n1 is swap");
    });
}

#[test]
fn drives_that_share_a_group_go_together() {
    // Two functions of one slot, without ACS.
    let pair = "--iommu passthrough --drive null \
        --qemu-arg=-device --qemu-arg=nvme,serial=a,addr=0x18.0,multifunction=on \
        --qemu-arg=-device --qemu-arg=nvme,serial=b,addr=0x18.1";
    in_guest(&options(pair), || {
        let diagnosis = command("doctor 00:18.0 --json");
        assert_cell(&diagnosis, "vfio 4k", "blocked", "with 0000:00:18.1 (nvme)");
        assert_cell(&diagnosis, "phys 2m", "setup", "--mode phys");
        command("bind 00:18.0 --mode vfio").failed_with(&["0000:00:18.1 (nvme)"]);
        command("bind 00:18.0 00:18.1 --mode vfio").succeeded();
        command("bind 00:18.0 --mode vfio --user nobody").failed_with(&["grant 0000:00:18.1 too"]);
        command("release").succeeded().said(&["00:18.0 is on nvme", "00:18.1 is on nvme"]);
    });
}

#[test]
fn fio_and_the_plugin_must_match() {
    assert_eq!(command("engine-path").succeeded().stdout.trim(), engine().to_string_lossy());
    command("doctor sim").succeeded().said(&["libnvfio.so runs in fio-"]);
    command("doctor sim --engine /etc/passwd").failed_with(&["cannot use /etc/passwd"]);
    run(nvfio().args(["doctor", "sim"]).env("FIO", "/absent"))
        .failed_with(&["cannot find /absent"]);
    run(nvfio().args(["doctor", "sim"]).env("FIO", "true")).failed_with(&["not the Flexible"]);
}

/// Compares each of the first drive's cells with what a sweep then does with it.
fn sweeps_as_diagnosed(cells: &str, blocked: &[(&str, &str)]) {
    let diagnosis = command(&format!("doctor {FIRST} --json"));
    blocked.iter().for_each(|(name, words)| assert_cell(&diagnosis, name, "blocked", words));
    shell("printf '[a]\\nsize=64k\\n' >/run/job.fio; rm -rf /run/out");
    let sweep =
        command(&format!("sweep /run/job.fio --device {FIRST} --repeat 1 --out /run/out {cells}"));
    let run: Value = serde_json::from_str(&read("/run/out/run.json")).unwrap();
    for swept in run["cells"].as_array().unwrap() {
        let settings = if swept["settings"].is_object() { &swept["settings"] } else { swept };
        let pages = settings["page_size"].as_u64().map(|bytes| format!(" {}", Size(bytes)));
        let name = format!("{}{}", settings["mode"].as_str().unwrap(), pages.unwrap_or_default());
        let (cell, problem) = (cell(&diagnosis, &name), swept["problem"].to_string());
        let reasons =
            cell["obstacles"].as_array().unwrap().iter().map(|it| it["found"].to_string());
        let is_told = reasons.into_iter().any(|reason| problem.contains(&reason));
        let agrees = if cell["status"] == "blocked" { is_told } else { swept["finished"] == 1 };
        assert!(agrees, "{cell}\n{swept}\n{sweep}");
    }
}

#[test]
fn what_the_doctor_says_of_each_cell_is_what_then_happens() {
    // virtio's IOMMU has no interrupt remapping.
    let machine = "--iommu none --qemu-arg=-device --qemu-arg=virtio-iommu-pci --drive null \
                   --drive metadata=16,extended --append nvme.poll_queues=0 --hugepages-2m 0 --hugepages-1g 0";
    in_guest(&options(machine), || {
        let all = "--modes phys,vfio,iommufd,io_uring,io_uring-poll,io_uring_cmd --page-sizes 2m";
        let remapping = "no interrupt remapping";
        let polls = || {
            shell("cat /sys/module/nvme/parameters/poll_queues /sys/block/nvme0n1/queue/io_poll")
        };
        sweeps_as_diagnosed(all, &[("vfio 2m", remapping), ("iommufd 4k", remapping)]);
        assert_eq!(polls(), "0\n0");

        shell("echo 2 >/proc/sys/kernel/io_uring_disabled");
        shell("echo 1 | tee /sys/module/iommufd/parameters/allow_unsafe_interrupts");
        sweeps_as_diagnosed(
            all,
            &[("phys 2m", "io_uring"), ("io_uring", "io_uring"), ("vfio 4k", remapping)],
        );

        // With no modes named, libaio stands in for io_uring.
        sweeps_as_diagnosed("--page-sizes 2m", &[]);
        assert!(read("/run/out/summary.csv").contains("libaio"));

        command(&format!("bind {FIRST} --mode iommufd")).succeeded();
        let diagnosis = command(&format!("doctor {FIRST} --json"));
        assert_cell(&diagnosis, "iommufd 4k", "ready", "");
        let job = |mode| {
            Fio::new(&format!("[a] filename=0000.01.00.0 size=4k dma_mode={mode} dma_page_size=4k"))
        };
        job("iommufd").passes();
        job("vfio").run().failed_with(&[remapping, "allow_unsafe_interrupts"]);

        shell("echo 0 >/proc/sys/kernel/io_uring_disabled");
        // QEMU encrypts no memory, so the flags are staged.
        for (flag, words) in [("sme", "encrypted"), ("sev_snp", "SEV-SNP")] {
            shell(&format!(
                "sed '/^flags/s/:.*/: {flag}/' /proc/cpuinfo >/run/cpus; mount --bind /run/cpus /proc/cpuinfo"
            ));
            sweeps_as_diagnosed("--modes phys,iommufd --page-sizes 2m", &[("phys 2m", words)]);
            let sweep = format!(
                "sweep /run/job.fio --device {FIRST} --modes io_uring --repeat 1 --out /run/{flag}"
            );
            let sweep = command(&sweep);
            let has_stand_in =
                ["SEV-SNP", "lazy"].iter().all(|it| sweep.succeeded().stdout.contains(it));
            assert_eq!(has_stand_in, flag == "sev_snp", "{sweep}");
            shell("umount /proc/cpuinfo");
        }
        let (diagnosis, format) =
            (command(&format!("doctor {SECOND} --json")), "512+16 B extended");
        assert_cell(&diagnosis, "io_uring", "blocked", format);
        let features = "with trim, zeroes, verify, compare, SGL";
        command("list").succeeded().said(&["1.07 GB", format, features]);
        let probes = || shell("dmesg | grep -c 'pci function 0000:02'");
        let before = probes();
        command(&format!(
            "sweep /run/job.fio --device {SECOND} --modes io_uring --out /run/metadata"
        ))
        .failed_with(&["block layer cannot use"]);
        assert_eq!(probes(), before, "it was rebound");
    });
}
