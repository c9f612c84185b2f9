//! A result folder is tied to the files that it was made from.

use std::fs;

use nvfio_testkit::engine;

use crate::meaning::sweep_in;
use crate::workspace::Workspace;

fn log(action: &str) -> String {
    let ios: String = (0..64).map(|n| format!("f {action} {} 4096\n", n * 4096)).collect();
    format!("fio version 2 iolog\nf add\nf open\n{ios}f close\n")
}

#[test]
fn a_changed_input_stops_a_resume_and_is_named_by_compare() {
    let here = Workspace::with_job("[a] read_iolog=log");
    let plugin = fs::read(engine()).unwrap();
    let first = [
        ("log", log("read").into_bytes()),
        ("own.fio", b"[p]\nrw=write\nsize=1m\n".to_vec()),
        ("plugin.so", plugin.clone()),
    ];
    let second = [
        (log("write").into_bytes(), "the file log"),
        (b"[p]\nrw=write\nsize=2m\n".to_vec(), "--prepare own.fio"),
        ([&plugin[..], b"more"].concat(), "--engine"),
    ];
    let restore = || first.iter().for_each(|(name, it)| fs::write(here.path(name), it).unwrap());
    let sweep = |flags: &str| {
        let inputs = "--prepare own.fio --engine plugin.so --allow read_iolog";
        here.nvfio(&format!("sweep job.fio --device sim --page-sizes 4k {inputs} {flags}"))
    };
    restore();
    sweep("--repeat 2 --out base").succeeded();
    for ((name, _), (contents, words)) in first.iter().zip(second) {
        fs::write(here.path(name), contents).unwrap();
        sweep("--repeat 3 --out base --resume").failed_with(&["cannot resume", words]);
        if *name != "log" {
            sweep(&format!("--repeat 2 --out new-{name}")).succeeded();
            here.nvfio(&format!("compare base new-{name}")).said(&["inputs differ", words]);
        }
        restore();
    }
    sweep("--repeat 3 --out base --resume --keep-logs").failed_with(&["--keep-logs"]);
    sweep("--repeat 3 --out base --resume").succeeded();
    assert_eq!(here.summary("base", "repeats"), ["3"]);
}

#[test]
fn a_suite_is_read_as_saved_and_its_files_lie_beside_it() {
    let here = Workspace::with_job("");
    fs::create_dir(here.path("suites")).unwrap();
    here.write("suites/job.fio", "[a]\nsize=1m\n");
    here.write("suites/own.fio", "[p]\nrw=write\nsize=2m\n");
    let suite = "job = \"job.fio\"\noptions = \"--prepare own.fio\"\n";
    let wide = std::iter::once(0xfeff).chain(suite.encode_utf16()).flat_map(u16::to_le_bytes);
    here.write("suites/a.TOML", suite);
    fs::write(here.path("suites/b.toml"), wide.collect::<Vec<_>>()).unwrap();
    let sweep = |name| {
        here.nvfio(&format!("sweep --suite suites/{name} --device sim --page-sizes 4k --repeat 1"))
    };
    sweep("a.TOML").succeeded().said(&["wrote 2 MiB"]);
    sweep("b.toml").failed_with(&["b.toml", "UTF-16"]);
}

#[test]
fn a_file_behind_a_guests_drive_is_overwritten_only_if_its_serial_is_named() {
    let here = Workspace::with_job("[a] rw=write size=1m");
    here.write("disk", &"x".repeat(1 << 20));
    for (drive, serial) in [("file=disk,serial=MINE", "MINE"), ("file=disk", "nvfio1")] {
        let grid = "--modes io_uring --repeat 1";
        here.nvfio(&format!("sweep job.fio --vm --drive {drive} {grid} --destroy-data=OTHER"))
            .failed_with(&["disk", serial, "names other serials"]);
    }
    assert!(here.read("disk").bytes().all(|byte| byte == b'x'));
}

#[test]
fn a_scratch_folder_that_cannot_be_written_ends_the_sweep_and_fails_no_cell() {
    let here = Workspace::with_job("[a] size=1m");
    sweep_in(&here, "").succeeded();
    let mut again = here.command("sweep job.fio --device sim --page-sizes 4k --out out --resume");
    nvfio_testkit::run(again.env("TMPDIR", here.path("absent"))).failed_with(&["TMPDIR"]);
    assert!(here.json("out/run.json")["cells"][0]["problem"].is_null());
}
