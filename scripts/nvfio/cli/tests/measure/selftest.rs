//! `nvfio selftest` in the guest: on a sound machine, and with faults planted around it.

use std::fs;

use nvfio_testkit::{
    Finished, eventually, fio_program, in_guest, on_host, run, run_in_guest, shell,
};
use serde_json::Value;

use crate::workspace::Workspace;

const GUEST: &[&str] =
    &["--drive=size=64m,serial=SECRET42", "--hugepages-2m=0", "--hugepages-1g=0", "--memory=1g"];
const DRIVE: &str = "/sys/bus/pci/devices/0000:01:00.0";

/// The checks with this status, such as "vfio 4096 reads".
fn checks(finished: &Finished, status: &str) -> Vec<String> {
    let results: Value =
        serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished}"));
    let mut found = Vec::new();
    for setup in results["setups"].as_array().unwrap() {
        let checks = setup["checks"].as_array().unwrap().iter().filter(|it| it["status"] == status);
        found.extend(
            checks.map(|it| format!("{} {} {}", setup["mode"], setup["page_size"], it["name"])),
        );
    }
    found.extend((results["afterwards"]["status"] == status).then(|| "restored".into()));
    found.iter().map(|name| name.replace('"', "")).collect()
}

fn passes_and_changes_nothing(flags: &str) -> Vec<String> {
    let here = Workspace::with_job("");
    shell("dd if=/dev/urandom of=/dev/nvme0n1 bs=1M count=8 oflag=direct status=none");
    shell("hostname lab-7; echo 'nvme: SECRET42 of lab-7.example' >/dev/kmsg");
    let state = || {
        shell(&format!(
            "cksum </dev/nvme0n1; readlink {DRIVE}/driver; cat {DRIVE}/iommu_group/type /proc/sys/vm/nr_hugepages"
        ))
    };
    let before = state();
    let test = here.nvfio(&format!("selftest --device /dev/nvme0n1 --json --out out {flags}"));
    test.succeeded();
    assert_eq!(state(), before);
    assert_eq!(here.bash("grep -rlaE 'SECRET42|lab-7' out || true"), "");
    assert!(here.read("out/kernel.log").contains("nvme: (left out) of (left out).example"));
    here.bash("grep -q 'QEMU NVMe Ctrl' out/identify-controller-1.bin");
    assert!(here.json("out/selftest.json")["iommus"][0]["registers"]["cap"].is_string());
    here.nvfio("selftest --device 01:00.0 --out out").failed_with(&["Choose another --out"]);
    let passed = checks(&test, "pass");
    for setup in ["phys 2097152", "vfio 4096", "vfio 2097152", "iommufd 4096", "iommufd 2097152"] {
        for name in "figures reset identify queue reads flush abort error_log kernel_log".split(' ')
        {
            assert!(passed.contains(&format!("{setup} {name}")), "{setup} {name}: {test}");
        }
    }
    passed
}

#[test]
fn behind_intels_iommu_it_passes_and_protection_holds() {
    in_guest(GUEST, || {
        let passed = passes_and_changes_nothing("--protection");
        let of_protection =
            passed.iter().filter(|it| it.ends_with("window") || it.ends_with("protection"));
        let expected = [
            "vfio 4096 window",
            "vfio 4096 protection",
            "iommufd 4096 window",
            "iommufd 4096 protection",
        ];
        assert_eq!(Vec::from_iter(of_protection), expected);
    });
}

#[test]
fn behind_amds_iommu_it_passes() {
    in_guest(&[GUEST, &["--iommu-model=amd"]].concat(), || drop(passes_and_changes_nothing("")));
}

/// The self-test starts fio in each set-up, so a script in its place can do harm there.
#[test]
fn planted_faults_fail_their_checks_and_no_others() {
    in_guest(GUEST, || {
        let here = Workspace::with_job("");
        let plant = format!(
            r#"for job; do :; done; [ -f "$job" ] || exec '{fio}' "$@"
            is() {{ grep -qx dma_mode=$1 $job && grep -qx dma_page_size=$2 $job; }}
            if is vfio 4096; then echo rate_iops=40 >>$job; fi
            if is vfio 2097152; then echo '<3>vfio-pci 0000:01:00.0: planted' >/dev/kmsg; fi
            if is iommufd 2097152; then
                '{fio}' --name=a $(grep -E '^(ioengine|filename)=' $job | sort -r | sed 's/^/--/') \
                    --rw=write --size=8m --bs=1m >/dev/null
            fi
            exec '{fio}' "$@""#,
            fio = fio_program().display()
        );
        let mut test = here.command("selftest --device 01:00.0 --destroy-data --json");
        let test = run(test.env("FIO", here.script("fio", &plant)));
        let expected = [
            "phys 2097152 writes",
            "vfio 4096 figures",
            "vfio 2097152 kernel_log",
            "iommufd 2097152 reads",
            "restored",
        ];
        assert_eq!(checks(&test, "fail"), expected, "{test}");
        assert!(checks(&test, "pass").contains(&"iommufd 4096 writes".into()));
        assert_eq!(test.status.code(), Some(1));
    });
}

#[test]
fn a_study_measures_no_mode_that_misreads() {
    const IMAGE: &str = "NVFIO_TEST_IMAGE";
    let here = Workspace::with_job("");
    if on_host() {
        fs::write(here.path("drive"), vec![7; 32 << 20]).unwrap();
        let [drive, folder] =
            [here.path("drive"), here.path("")].map(|it| it.display().to_string());
        let (drive, append) =
            (format!("--drive=file={drive}"), format!("--append={IMAGE}={drive}"));
        run_in_guest(&[&GUEST[1..], &[&drive, &append, "--share", &folder]].concat());
        return;
    }
    // It is called after each rebind, and changes the drive's first byte while that is bound for phys.
    let plant = format!(
        r"case $(readlink {DRIVE}/driver) in *pci-stub) byte=x ;; *) byte='\7' ;; esac
          printf $byte | dd conv=notrunc status=none of=$(sed 's/.*{IMAGE}=//' /proc/cmdline)"
    );
    shell(&format!("mkdir /run/udev; cp {} /usr/sbin", here.script("udevadm", &plant).display()));
    let mut study = here.command("study --device 01:00.0 --max-span 4m --out out").spawn().unwrap();
    let has_run = |cell: &Value| cell["finished"] != 0;
    let cells = eventually(|| {
        let run = here.json_so_far("out/run.json")?;
        run["cells"].as_array().filter(|cells| cells.iter().any(has_run)).cloned()
    });
    shell(&format!("kill -INT {}", study.id()));
    study.wait().unwrap();
    for cell in cells {
        let has_failed = cell["problem"].to_string().contains("failed the self-test");
        assert_eq!(has_failed, cell["settings"]["mode"] == "phys", "{cell}");
        assert!(!(has_failed && has_run(&cell)));
    }
}

#[test]
fn it_says_when_it_cannot_run() {
    let test = Workspace::with_job("").nvfio("selftest --device sim");
    test.failed_with(&["or pass --vm"]);
    assert_eq!(test.status.code(), Some(2));
}
