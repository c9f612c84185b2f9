use std::fs;
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn variable(name: &str) -> Option<String> {
    let value = match name {
        "SIZE" => "8m",
        "OPTION" => "filename",
        "TWO_LINES" => "4k\nfilename=/dev/victim",
        "NESTED" => "${OPTION}",
        _ => return None,
    };
    Some(value.to_owned())
}

fn load(text: &str, allowed: &[&str]) -> Result<(ResolvedJob, Vec<String>)> {
    let allowed = allowed.iter().map(ToString::to_string).collect();
    let consent = Consent { allowed, keeps_logs: false };
    retarget(&JobFile::parse(Path::new("a.fio"), text, &variable)?, &consent)
}

#[track_caller]
fn rewritten(text: &str) -> String {
    load(text, &[]).unwrap().0.to_string()
}

fn from_files(files: &[(&str, &[u8])]) -> Result<String> {
    let folder = tempfile::tempdir()?;
    for (name, bytes) in files {
        fs::write(folder.path().join(name), bytes)?;
    }
    let source = JobFile::read(&folder.path().join(files[0].0))?;
    Ok(retarget(&source, &Consent::default())?.0.to_string())
}

#[track_caller]
fn assert_refused<T: fmt::Debug>(outcome: Result<T>, words: &str) {
    let message = format!("{:#}", outcome.unwrap_err());
    assert!(message.contains(words), "{words:?} is not in {message:?}");
}

#[test]
fn a_section_inherits_the_globals_above_it() {
    let text = "[global]\nbs=4k\nrw=write\n[a]\nreadwrite = read ; why\nbs=,8k\n\
                [global-2]\nsize=${SIZE}\n[b]\nname=a\n[c]\nname=globally";
    let inherited = "bs=4k\nrw=write\nsize=8m\n";
    assert_eq!(
        rewritten(text),
        format!(
            "[a]\nbs=4k\nrw=read\nbs=,8k\n[a (2)]\n{inherited}[job]\nname=globally\n{inherited}"
        )
    );
}

#[test]
fn targets_are_dropped_and_listed() {
    let targets = "filename=/x directory=/x opendir=/x filename_format=/x iomem=mmap:/x \
                   write_iolog=/x write_lat_log=/x replay_redirect=/x nvfio_stats=/x \
                   ${OPTION}=/x filename=/x${UNSET}";
    for target in targets.split(' ') {
        let (job, dropped) = load(&format!("[a]\n{target}\nbs=4k"), &[]).unwrap();
        assert_eq!(job.to_string(), "[a]\nbs=4k\n");
        assert!(dropped[0].contains("/x: "), "{dropped:?}");
    }
}

#[test]
fn another_engines_options_go_without_their_values() {
    let (job, dropped) = load("[a]\nhttp_pass=secret\nioengine=http\nname=b", &[]).unwrap();
    assert_eq!(job.to_string(), "[b]\n");
    assert_eq!(dropped[0], "http_pass: belongs to the file's own engine");
    assert_eq!(rewritten("[a]\nioengine=io_uring\nsqthread_poll\nhipri"), "[a]\n");
}

#[test]
fn guarded_and_unknown_options_need_allowing() {
    for name in ["read_iolog", "exec_prerun", "exec_postrun", "merge_blktrace_file", "filenam"] {
        let text = format!("[a]\n{name}=x\n");
        assert_refused(load(&text, &[]), &format!("--allow {name}"));
        assert_eq!(load(&text, &[name]).unwrap().0.to_string(), text);
    }
    assert_eq!(load("[a]\nfilename=x", &["filename"]).unwrap().0.to_string(), "[a]\n");
    assert_refused(load("[a]\nprofile=act", &["profile"]), "targets of their own");
}

#[test]
fn only_plain_reads_count_as_harmless() {
    let may_write = |options| {
        let (job, _) = load(&format!("[a]\n{options}"), &["read_iolog"]).unwrap();
        job.any(Section::may_write)
    };
    for reads in ["", "rw=randread:8", "rw=write\nreadwrite=read", "verify=crc32c"] {
        assert!(!may_write(reads), "{reads}");
    }
    let others = "rw=readwrite readwrite=randrw rw=trim rw=read,write rw=rw\nrwmixread=100 \
                  rw=write\nverify_only trim_percentage=1 read_iolog=x initial_zone_reset=1 \
                  rw=write\nwrite_mode=verify";
    for writes in others.split(' ') {
        assert!(may_write(writes), "{writes}");
    }
}

#[test]
fn broken_files_are_refused_with_their_place() {
    let long = format!("[a]\ndescription={}filename=/x", "x".repeat(8180));
    for (text, words) in [
        ("", "no job section"),
        ("[global]\nbs=4k", "no job section"),
        ("bs=4k\n[a]", "a.fio:1: \"bs=4k\" comes before any section"),
        ("[a]\n[b", "a.fio:2: the section's header"),
        ("[a]\nbs=", "a.fio:2: bs= has no value"),
        ("[a]\nsize=${SI", "no closing"),
        ("[a]\nsize=1${UNSET}", "${UNSET} is not set"),
        ("[a]\nbs=${TWO_LINES}", "line break"),
        ("[a]\nbs=${NESTED}", "cannot take"),
        ("[a]\n${NESTED}=/x", "not an option's name"),
        ("[a]\nioengine=rbd\nbs 4k", "not an option's name"),
        ("[a]\n# note\rbs=4k", "not plain text"),
        (&long, "limit of 4096 bytes"),
        (&"[a]\n".repeat(257), "limit of 256 sections"),
    ] {
        assert_refused(load(text, &[]), words);
    }
}

#[test]
fn windows_files_and_includes_read_like_any_other() {
    let main = b"\xef\xbb\xbf[a]\r\n; gr\xf6\xdfe\r\ninclude more.inc\r\nrw=read\r\n";
    let files = [("a.fio", &main[..]), ("more.inc", b"\xef\xbb\xbfbs=4k\r\nfilename=/x")];
    assert_eq!(from_files(&files).unwrap(), "[a]\nbs=4k\nrw=read\n");
}

#[test]
fn includes_have_limits() {
    let main = ("a.fio", &b"[a]\ninclude b.inc"[..]);
    let with = |included: &[u8]| from_files(&[main, ("b.inc", included)]);
    assert_refused(with(b"include ./b.inc"), "includes itself");
    assert_refused(with(b"include a.fio"), "includes itself");
    assert_refused(with(b"[b]"), "no [section] in an included file");
    assert_refused(with(b"include absent"), "no such plain file");
    assert_refused(with(&vec![b'\n'; 2 << 20]), "limit of 1 MiB");
    let (many, padding) = ("include c.inc\n".repeat(1000), "\n".repeat(4096));
    let files = [main, ("b.inc", many.as_bytes()), ("c.inc", padding.as_bytes())];
    assert_refused(from_files(&files), "with its includes");
}

const PIECES: &[&str] = &[
    "\n",
    "\n",
    "\n",
    "\r\n",
    "\r",
    "\n[a]\n",
    "\n[global]\n",
    "[",
    "]",
    "=",
    " ",
    "\t",
    ";",
    "#",
    "$",
    "{",
    "}",
    ",",
    "é",
    "\u{85}",
    "\0",
    "${OPTION}",
    "${TWO_LINES}",
    "${NESTED}",
    "${UNSET}",
    "\nfilename=/x",
    "\nioengine=rbd",
    "\nname=",
    "\nbs=4k",
    "\nrw=",
    "\ndescription=",
    "global",
    "filename",
    "read",
    "write",
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_is_read_fio_gets_only_the_workload(
        pieces in prop::collection::vec(prop::sample::select(PIECES), 0..12),
    ) {
        if let Ok((job, _)) = load(&format!("[a]\nbs=1k{}", pieces.concat()), &[]) {
            let text = job.to_string();
            for line in text.split('\n').filter(|line| !line.is_empty()) {
                let starts = ["[", "name=", "bs=", "rw=", "description="];
                prop_assert!(starts.iter().any(|start| line.starts_with(start)), "{line:?}");
            }
            let (again, changes) = load(&text, &[]).unwrap();
            prop_assert_eq!((again.to_string(), changes), (text, Vec::new()));
        }
    }

    #[test]
    fn no_text_panics(text in any::<String>()) {
        let _ = load(&format!("[a]\n{text}"), &[]);
    }
}
