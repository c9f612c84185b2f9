//! No command replaces a file that is not nvfio's own.

use std::fs;

use nvfio_testkit::{Finished, nvfio, run};

use crate::synthetic::{Cell, Folder, HUGE};

const PRECIOUS: &str = "a week of notes\n";
const OF_A_RUN: [&str; 6] =
    ["summary.csv", "report.html", "answer.json", "summary.md", "iotlb.csv", "runs/001-1.fio.json"];
const SWEEP: &str = "sweep job.fio --device sim --page-sizes 4k --repeat 1";

/// Runs `line` with `--out out`, in a folder that has a job file.
fn command(line: &str, out: &Folder) -> Finished {
    let here = Folder::empty();
    here.write("job.fio", "[a]\nrw=randread\nsize=1m\n");
    run(nvfio().current_dir(here.path()).args(line.split(' ')).arg("--out").arg(out.path()))
}

fn with_precious(name: &str) -> Folder {
    let out = Folder::empty();
    fs::create_dir_all(out.file(name).parent().unwrap()).unwrap();
    out.write(name, PRECIOUS);
    out
}

#[test]
fn a_run_does_not_start_among_files_that_have_the_names_of_its_own() {
    let resume = format!("{SWEEP} --resume");
    for line in [SWEEP, &resume, "study --device sim --time 2s", "iotlb --device sim"] {
        for name in OF_A_RUN {
            let out = with_precious(name);
            command(line, &out).failed_with(&["will not replace", "another --out"]);
            assert_eq!(out.read(name), PRECIOUS);
            assert_eq!(fs::read_dir(out.path()).unwrap().count(), 1, "{line}: {name}");
        }
    }
    let out = with_precious("notes.md");
    command(SWEEP, &out).succeeded();
    assert_eq!(out.read("notes.md"), PRECIOUS);
}

#[test]
fn a_run_goes_on_only_over_its_own_files() {
    let (out, resume) = (Folder::empty(), format!("{SWEEP} --resume"));
    command(SWEEP, &out).succeeded();
    let first = out.read("runs/001-1.fio.json");
    for name in ["summary.csv", "report.html", "summary.md"] {
        out.write(name, PRECIOUS);
        command(&resume, &out).failed_with(&[name, "will not replace"]);
        out.report().failed_with(&[name, "will not replace"]);
        assert_eq!(out.read(name), PRECIOUS);
        fs::remove_file(out.file(name)).unwrap();
        command(&resume, &out).succeeded();
    }
    for lost in ["run.json", "summary.csv", "report.html", "summary.md"] {
        fs::remove_file(out.file(lost)).unwrap();
        command(&resume, &out).failed_with(&["no run.json"]);
    }
    assert_eq!(out.read("runs/001-1.fio.json"), first);
}

#[test]
fn a_page_of_several_folders_replaces_only_an_earlier_one() {
    let folders = [(); 2].map(|()| Folder::new([Cell::steady("vfio", Some(HUGE), 1, 1e5)]));
    folders[0].report().succeeded();
    let paths = folders.each_ref().map(|folder| folder.path().to_str().unwrap()).join(" ");
    for (line, names) in [
        (format!("report {paths}"), &["summary.csv", "report.html", "summary.md"][..]),
        (format!("trend {paths}"), &["trend.csv", "trend.html"]),
    ] {
        for name in names {
            let out = Folder::empty();
            command(&line, &out).succeeded();
            command(&line, &out).succeeded();
            // The copy of one run's file is the user's too.
            let copy = fs::read_to_string(folders[0].file(name));
            for text in copy.iter().map(String::as_str).chain([PRECIOUS]) {
                out.write(name, text);
                command(&line, &out).failed_with(&[name, "will not replace"]);
                assert_eq!(out.read(name), text);
            }
        }
    }
}
