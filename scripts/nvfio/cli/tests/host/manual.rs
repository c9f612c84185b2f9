//! The manual's reference is current, its links lead somewhere, and its examples run.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use nvfio_testkit::{Finished, engine, fio_program, nvfio, repository, run};
use tempfile::TempDir;

use crate::support::{FIRST, command};

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let others = ["README.md", "CHANGELOG.md", "results/README.md", "results/bench.md"];
    let pages = docs.chain(others.map(|page| repository().join(page)));
    pages.filter(|page| page.extension().is_some_and(|ending| ending == "md")).collect()
}

#[test]
fn the_reference_is_what_the_code_generates() {
    let generated = command("print-reference");
    generated.succeeded().said(&["## nvfio sweep", "`--drive <SPEC>`", "| `dma_mode` |"]);
    let committed = fs::read_to_string(repository().join("docs/reference.md")).unwrap();
    assert!(committed == generated.stdout, "run: nvfio print-reference >docs/reference.md");

    let help = run(Command::new(fio_program()).arg(format!("--enghelp={}", engine().display())));
    let offered = help.stdout.lines().filter_map(|line| Some(line.split_once(": ")?.0.trim()));
    let (_, table) = committed.split_once("## The engine's options").unwrap();
    let listed =
        table.lines().filter_map(|line| Some(line.strip_prefix("| `")?.split_once('`')?.0));
    assert_eq!(offered.collect::<Vec<_>>(), listed.collect::<Vec<_>>(), "{help}");
}

/// GitHub's anchor for a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|&letter| letter.is_alphanumeric() || "-_".contains(letter)).collect()
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, heading) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    let has_heading =
        |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
    target.exists() && (heading.is_empty() || fs::read_to_string(target).is_ok_and(has_heading))
}

#[test]
fn every_link_leads_somewhere() {
    let readme = repository().join("README.md");
    assert!(leads_somewhere(&readme, "#licence") && !leads_somewhere(&readme, "#license"));
    assert!(!leads_somewhere(&readme, "docs/absent.md"));
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        let mut links = links.filter(|link| !link.starts_with("https://"));
        let broken = links.find(|link| !leads_somewhere(&page, link));
        assert_eq!(broken, None, "in {}", page.display());
    }
}

/// The lines of the `sh` blocks that start `program`, without `sudo`.
fn examples_of(program: &str) -> Vec<String> {
    let mut examples = Vec::new();
    for page in pages() {
        let text = fs::read_to_string(page).unwrap().replace("\\\n", " ");
        for block in text.split("```sh\n").skip(1) {
            let lines = block.lines().take_while(|line| *line != "```");
            let lines = lines.map(|line| line.trim().trim_start_matches("sudo "));
            examples.extend(lines.filter(|line| line.starts_with(program)).map(str::to_owned));
        }
    }
    examples
}

/// Runs as much of an `nvfio` command as needs no drive, guest or other machine.
fn try_out(line: &str) -> Finished {
    let line = line.replace(&format!("--device {FIRST}"), "--vm").replace("\"$@\"", "");
    let mut words = shlex::split(&line).unwrap().split_off(1);
    words.retain(|word| word != "--dry-run");
    if !["sweep", "study", "iotlb"].contains(&words[0].as_str()) || line.contains("--host") {
        // The flags before `--help` are still parsed.
        words.truncate(words.iter().position(|word| word == "--").unwrap_or(words.len()));
        words.push("--help".to_owned());
    } else if !(line.contains("--device sim") && line.contains("--quick")) {
        words.push("--dry-run".to_owned());
    }
    let folder = TempDir::new().unwrap();
    symlink(repository().join("fio-jobs"), folder.path().join("fio-jobs")).unwrap();
    run(nvfio().args(words).current_dir(&folder))
}

#[test]
fn the_examples_of_the_command_run() {
    try_out("nvfio bind 01:00.0 --mode vfi").failed_with(&["vfi"]);
    try_out("nvfio sweep --suite absent --vm").failed_with(&["no suite"]);
    let examples = examples_of("nvfio ");
    assert!(examples.len() > 20, "{examples:?}");
    for line in examples {
        try_out(&line).succeeded();
    }
}

#[test]
fn the_examples_of_plain_fio_run_on_the_simulator() {
    let mut examples = examples_of("fio ");
    examples.retain(|line| line.contains("--filename=sim"));
    assert!(examples.len() > 2, "{examples:?}");
    for line in examples {
        let folder = TempDir::new().unwrap();
        let script = format!("PATH=${{0%/*}}:$PATH; \"$1\" {}", &line["fio ".len()..]);
        let mut shell = Command::new("sh");
        shell.args(["-c", &script]).arg(nvfio().get_program()).arg(fio_program());
        run(shell.current_dir(&folder)).succeeded().said(&["err= 0"]);
    }
}

#[test]
fn the_examples_in_rust_run_on_the_simulator() {
    for (name, words) in [("read_block", "1073741824 bytes"), ("identify", "write cache: ")] {
        // `cargo test --workspace` builds them.
        let example = repository().join("target/debug/examples").join(name);
        run(Command::new(example).arg("sim")).succeeded().said(&[words]);
    }
}
