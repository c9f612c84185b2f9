//! Finding the built programs, and running them to their end.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Output, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// The top of the checkout.
pub fn repository() -> &'static Path {
    let crate_folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    crate_folder.ancestors().nth(3).expect("the crate lies three folders down")
}

fn built(name: &str) -> PathBuf {
    let path = repository().join("target/release").join(name);
    assert!(path.exists(), "{} is missing: run scripts/build", path.display());
    path
}

/// The fio plugin. `NVFIO_ENGINE` names one that was built for another fio.
pub fn engine() -> PathBuf {
    std::env::var_os("NVFIO_ENGINE").map_or_else(|| built("libnvfio.so"), PathBuf::from)
}

/// The `nvfio` command, ready for arguments.
pub fn nvfio() -> Command {
    let mut command = Command::new(built("nvfio"));
    command.env_remove("RUST_BACKTRACE");
    // A shell starts background jobs with SIGINT ignored, and the command would respect that.
    // SAFETY: `signal` is async-signal-safe, and the default action runs no code of ours.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            Ok(())
        })
    };
    command
}

/// A program that has ended.
#[derive(Debug)]
pub struct Finished {
    /// How it ended.
    pub status: ExitStatus,
    /// What it printed.
    pub stdout: String,
    /// What it complained of.
    pub stderr: String,
    /// How long it ran.
    pub elapsed: Duration,
    command: String,
}

impl Finished {
    #[track_caller]
    pub(crate) fn new(command: &Command, start: Instant, output: io::Result<Output>) -> Self {
        let output = match output {
            Ok(output) => output,
            Err(error) => panic!("cannot run {command:?}: {error}"),
        };
        Self {
            status: output.status,
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
            elapsed: start.elapsed(),
            command: format!("{command:?}"),
        }
    }

    /// Asserts a zero exit status.
    #[track_caller]
    pub fn succeeded(&self) -> &Self {
        assert!(self.status.success(), "failed: {self}");
        self
    }

    /// Asserts a non-zero exit status, not a crash, and each of `words` in the output.
    #[track_caller]
    pub fn failed_with(&self, words: &[&str]) -> &Self {
        assert!(self.status.code().is_some_and(|code| code != 0), "did not fail cleanly: {self}");
        self.said(words)
    }

    /// Asserts each of `words` on standard output or standard error.
    #[track_caller]
    pub fn said(&self, words: &[&str]) -> &Self {
        for word in words {
            let found = self.stdout.contains(word) || self.stderr.contains(word);
            assert!(found, "{word:?} is missing: {self}");
        }
        self
    }
}

impl std::fmt::Display for Finished {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { command, status, stdout, stderr, .. } = self;
        write!(f, "{command}\n{status}\n--- stdout\n{stdout}\n--- stderr\n{stderr}")
    }
}

/// Runs `command` to its end.
#[track_caller]
pub fn run(command: &mut Command) -> Finished {
    let start = Instant::now();
    let output = command.stdin(Stdio::null()).output();
    Finished::new(command, start, output)
}

/// Runs a script under `sh -e`, which must succeed, and returns its trimmed output.
#[track_caller]
pub fn shell(script: &str) -> String {
    run(Command::new("sh").args(["-ec", script])).succeeded().stdout.trim().to_owned()
}

/// Calls `probe` until it finds something, which it must within two minutes.
#[track_caller]
pub fn eventually<T>(mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "it never happened");
        sleep(Duration::from_millis(20));
    }
}

/// `None` unless the file is there and whole. This crate is optimized, so the guest parses it quickly.
pub fn read_json(path: &Path) -> Option<serde_json::Value> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

/// A figure in kB from a process's status, as bytes.
#[track_caller]
pub fn status_bytes(process: u32, name: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).expect("a process");
    let line = status.lines().find(|line| line.starts_with(name)).expect("such a figure");
    line.split_whitespace().nth(1).and_then(|kib| kib.parse::<u64>().ok()).expect("a number") << 10
}

/// The folder of the guest's kernel, which is fetched if need be. It is laid out like `/`.
pub fn guest_kernel() -> PathBuf {
    guest_part("kernel")
}

/// The same for any part that `scripts/lib/fetch-guest-part` knows.
pub fn guest_part(part: &str) -> PathBuf {
    let script = "source scripts/lib/common.sh; guest_part $0";
    let folder = run(Command::new("bash").args(["-c", script, part]).current_dir(repository()));
    folder.succeeded().stdout.trim().into()
}
