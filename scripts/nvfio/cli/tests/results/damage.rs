//! Folders that are not what they should be.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use nix::sys::stat::Mode;
use nvfio_testkit::{nvfio, run};
use serde_json::{Value, json};

use crate::synthetic::{Cell, Folder, HUGE};

const FILES: [&str; 3] = ["run.json", "runs/001-2.nvfio.json", "runs/001-2.fio.json"];

fn sound() -> Folder {
    Folder::new([Cell::steady("vfio", Some(HUGE), 1, 1e5)])
}

#[track_caller]
fn assert_refused(folder: &Folder, words: &[&str]) {
    for finished in [folder.report(), sound().compare(folder, &[])] {
        assert_eq!(finished.said(words).status.code(), Some(2), "{finished}");
    }
    assert!(!folder.file("report.html").exists());
}

#[test]
fn each_file_may_be_cut_short_huge_missing_or_no_file() {
    for name in FILES {
        let folder = sound();
        let (path, text) = (folder.file(name), folder.read(name));
        for length in [0, text.len() / 2, text.len() - 1] {
            folder.write(name, &text[..length]);
            assert_refused(&folder, &[name, "damaged"]);
        }
        folder.write(name, r#"{"a":"#.repeat(100_000));
        assert_refused(&folder, &[name, "damaged"]);

        File::create(&path).unwrap().set_len(33 << 20).unwrap();
        assert_refused(&folder, &[name, "limit of 32 MiB"]);

        fs::remove_file(&path).unwrap();
        assert_refused(&folder, &[name]);
        for target in ["/dev/zero".as_ref(), folder.path(), &path] {
            symlink(target, &path).unwrap();
            assert_refused(&folder, &[name]);
            fs::remove_file(&path).unwrap();
        }
        nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap();
        assert_refused(&folder, &[name, "not a plain file"]);
    }
}

#[test]
fn a_newer_format_and_runs_beyond_the_limits_are_refused() {
    let with = |pointer: &str, value: Value| {
        sound().edited(|run| *run.pointer_mut(pointer).unwrap() = value)
    };
    let newer = sound().edited(|run| *run = json!({"version": 4, "cells": "kept elsewhere"}));
    assert_refused(&newer, &["format version 4", "use a newer nvfio"]);
    assert_refused(&with("/repeats", json!(1001)), &["limit of 1000"]);
    assert_refused(&with("/cells/0/finished", json!(u64::MAX)), &["more repeats than the run"]);
    assert_refused(&with("/cells/0/jobs", json!([])), &["fio reported 1 jobs where 0 ran"]);

    let cell = Cell::new("vfio", Some(HUGE), 1, &[]).record;
    assert_refused(&with("/cells", json!(vec![&cell; 5001])), &["limit of 5000"]);
    assert_refused(&with("/cells", json!([cell, cell])), &["settings of an earlier cell"]);
}

#[test]
fn a_folder_of_more_than_a_gibibyte_opens() {
    let folder = Folder::new([Cell::new("vfio", Some(HUGE), 1, &[1e5; 36])]);
    // What follows fio's JSON is not read, so a hole stands in for it.
    for repeat in 1..=36 {
        let file =
            File::options().write(true).open(folder.file(&format!("runs/001-{repeat}.fio.json")));
        file.unwrap().set_len(30 << 20).unwrap();
    }
    folder.report().succeeded().said(&["I/Os, of 36 repeats"]);
}

/// The JSON pointer of every number in `value`.
fn numbers(value: &Value, path: &str) -> Vec<String> {
    let below = |key: &dyn std::fmt::Display, inner| numbers(inner, &format!("{path}/{key}"));
    match value {
        Value::Number(_) => vec![path.into()],
        Value::Array(items) => {
            items.iter().enumerate().flat_map(|(n, item)| below(&n, item)).collect()
        }
        Value::Object(fields) => {
            fields.iter().flat_map(|(name, field)| below(name, field)).collect()
        }
        _ => Vec::new(),
    }
}

#[test]
fn no_number_however_absurd_makes_it_crash() {
    let cells = [("vfio", 1), ("vfio", 2), ("phys", 1)];
    let points = [1, 2, 4, 8]
        .map(|pages| json!({"pages": pages, "latency_ns": vec![pages / 4 * 900 + 9; 5]}));
    let probe = json!({"mode": "vfio", "page_size": HUGE, "points": points});
    let folder = Folder::new(cells.map(|(mode, depth)| Cell::steady(mode, Some(HUGE), depth, 1e5)));
    let folder = folder.edited(|run| run["probes"] = json!([probe]));
    folder.report().succeeded();
    let others = [(); 6].map(|()| sound());
    for name in FILES {
        let original: Value = serde_json::from_str(&folder.read(name)).unwrap();
        for pointer in numbers(&original, "") {
            for absurd in [json!(0), json!(u64::MAX), json!(-1e308), json!(1e308)] {
                let mut changed = original.clone();
                *changed.pointer_mut(&pointer).unwrap() = absurd.clone();
                folder.write(name, changed.to_string());
                let mut outcomes = vec![folder.report()];
                if name == FILES[2] {
                    outcomes.push(others[0].compare(&folder, &["--common"]));
                    outcomes.extend(["trend", "report"].map(|command| {
                        let paths = others.iter().chain([&folder]).map(Folder::path);
                        run(nvfio().arg(command).args(paths).arg("--out").arg(folder.file("all")))
                    }));
                }
                for outcome in outcomes {
                    let has_ended_well = matches!(outcome.status.code(), Some(0..=3));
                    assert!(has_ended_well, "{pointer} = {absurd}: {outcome}");
                }
            }
        }
        folder.write(name, original.to_string());
    }
}
