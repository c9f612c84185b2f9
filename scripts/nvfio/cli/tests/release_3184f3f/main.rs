//! The command lines and a result folder of release 3184f3f. Nothing in this folder is ever
//! changed: each later release must pass it as it is. `results/version-1` has more of its folders.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use nvfio_testkit::{Finished, engine, nvfio, repository, run};
use serde_json::Value;
use tempfile::TempDir;

/// A scratch folder with a job file, a suite for it, and a copy of the release's result folder.
fn workspace() -> TempDir {
    let here = TempDir::new().unwrap();
    let suite = "job = 'job.fio'\noptions = '--iodepths 1,2'\nquick = '--iodepths 1'\n\
                 guest-drives = ['null']";
    fs::write(here.path().join("suite.toml"), suite).unwrap();
    fs::write(here.path().join("job.fio"), "[a]\nrw=randwrite\nsize=1m\n").unwrap();
    let kept = repository().join("scripts/nvfio/cli/tests/release_3184f3f/folder");
    run(Command::new("cp").arg("-R").arg(kept).arg(here.path())).succeeded();
    here
}

fn command(here: &TempDir, line: &str) -> Finished {
    let line = line.replace("PLUGIN", engine().to_str().unwrap());
    run(nvfio().current_dir(here).args(line.split_whitespace()))
}

fn rows(path: &Path) -> Vec<BTreeMap<String, String>> {
    csv::Reader::from_path(path).unwrap().deserialize().map(Result::unwrap).collect()
}

#[test]
fn every_flag_of_sweep_and_iotlb_plans_what_it_did() {
    let here = workspace();
    let one = "--modes vfio --page-sizes 2m";
    for (flags, words) in [
        ("", &["phys 2m", "iommufd 1g", "io_uring-poll identity", "Cells: 10. Repeats: 3."][..]),
        ("--modes sim,io_uring_cmd --domains strict,lazy", &["sim 4k", "io_uring_cmd lazy"]),
        (
            "--modes iommufd --page-sizes 4k --sidecore off,on \
             --policies static,strict,shared,deferred,async,optimistic,tracked",
            &["iommufd 4k tracked sidecore", "Cells: 13."],
        ),
        (&format!("{one} --iodepths 2 --numjobs 3 --bs 8k"), &["iodepth=2 numjobs=3 bs=8k"]),
        (&format!("{one} --loads 4x2 --block-sizes 1m"), &["iodepth=4 numjobs=2 bs=1m"]),
        (&format!("{one} --spans 8m --set rw=read,trim"), &["vfio 2m span=8m rw=trim"]),
        (&format!("{one} --pages 4 --pin 0"), &["dma_stride=2097152", "cpus_allowed=0\n"]),
        (&format!("{one} --repeat 7 --runtime 2s"), &["Repeats: 7.", "runtime=2000ms"]),
        (&format!("{one} --write-limit 64k --precondition"), &["=65536", "preconditioning"]),
        (&format!("{one} --precondition=no --quick"), &["Repeats: 2.", "runtime=500ms"]),
        (&format!("{one} --drive null --drive null --layout each"), &["[a@0000.02.00.0n1]"]),
        (&format!("{one} --drive null --drive null --layout stripe"), &["0/1:0000.02.00.0/1"]),
        (&format!("{one} --layout per-section --count"), &["gtod_reduce=1"]),
        (&format!("{one} --allow exec_prerun --set exec_prerun=true"), &["exec_prerun=true"]),
        (
            "--iommu lazy --cpus 3 --kernel image --no-kvm --destroy-data --require-all \
             --engine PLUGIN --out new --resume",
            &["Cells: 10."],
        ),
    ] {
        command(&here, &format!("sweep job.fio --vm --dry-run {flags}")).succeeded().said(words);
    }
    for suite in "iotlb latency link-limit mixed multi-drive pinning protection queue-depth \
                  sequential small-pages throughput verify suite.toml"
        .split_whitespace()
    {
        command(&here, &format!("sweep --suite {suite} --vm --quick --dry-run")).succeeded();
    }
    let probe = "iotlb --modes phys,vfio,iommufd --page-sizes 2m --max-pages 16 --max-span 16m \
                 --repeat 4 --write --set nvme_timeout=9 --vm --destroy-data --pin 0 --out new \
                 --require-all --dry-run --engine PLUGIN --drive null --iommu strict --cpus 1 \
                 --kernel image --no-kvm";
    command(&here, probe).succeeded().said(&["Cells: 12. Repeats: 4.", "rw=write"]);
    command(&here, "iotlb --device sim --dry-run").succeeded().said(&["sim 4k span=4k"]);
}

/// These change the machine, so they are only parsed: `--help` ends a line that was good so far.
#[test]
fn every_flag_of_the_other_commands_is_taken() {
    let here = workspace();
    let parses = |line: &str| command(&here, &format!("{line} --help")).status.success();
    for line in [
        "bind 0000:01:00.0 /dev/nvme1n1 --user nobody --mode vfio",
        "bind 01:00.0 --mode phys",
        "bind 01:00.0 --mode iommufd",
        "release 0000:01:00.0 0000:02:00.0",
        "vm --drive size=1m,block-size=4k,serial=a,mdts=2,queue-pairs=1,namespaces=2,metadata=8 \
         --drive null,zoned,multipath,iops=9,fail-read=1,fail-write=2 --drive file=job.fio \
         --share . --cpus 1 --memory 4g --address-width 39 --hugepages-2m 1 --hugepages-1g 0 \
         --append quiet --kernel image --timeout 1m --no-kvm --trace a --trace-file b \
         --qemu-arg -S --iommu passthrough",
        "vm --count --address-width 48 --iommu none",
    ] {
        assert!(parses(line), "{line}");
    }
    assert!(!parses("vm --cpu-count 1") && !parses("vm --drive sise=1m --count"));
}

#[test]
fn what_scripts_read_from_the_commands_is_still_there() {
    let here = workspace();
    let json = |line| serde_json::from_str::<Value>(&command(&here, line).succeeded().stdout);
    assert!(json("list --json").unwrap()["drives"].is_array());
    let plugin = &json("doctor sim --json --engine PLUGIN").unwrap()["machine"][1];
    assert!(plugin["name"] == "plugin" && plugin["status"] == "ready", "{plugin}");
    assert!(Path::new(command(&here, "engine-path").stdout.trim()).ends_with("libnvfio.so"));
    command(&here, "--version").succeeded().said(&["nvfio "]);
    command(&here, "sweep job.fio --device sim --destroy-data --page-sizes 4k --out new")
        .succeeded();
    assert_eq!(rows(&here.path().join("new/summary.csv"))[0]["mode"], "sim");
    assert_eq!(command(&here, "report missing").status.code(), Some(2));
}

#[test]
fn its_result_folder_opens_whole_and_compares() {
    let here = workspace();
    let summary = here.path().join("folder/summary.csv");
    let then = rows(&summary);
    fs::remove_file(&summary).unwrap();
    command(&here, "report folder").succeeded().said(&["Emulated", "Skipped"]);
    let now = rows(&summary);
    assert!(!then.is_empty() && then.len() == now.len(), "{now:?}");
    for (then, now) in then.iter().zip(&now) {
        assert!(then.iter().all(|(column, value)| now[column] == *value), "{then:?}\n{now:?}");
    }
    assert!(here.path().join("folder/report.html").exists());
    command(&here, "compare folder folder --threshold 2.5 --markdown").succeeded();
}
