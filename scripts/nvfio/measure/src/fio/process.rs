//! Running fio, and being interrupted while it runs.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::kill;
use nix::unistd::Pid;
use nvfio_host::process::{Interrupt, signal_when_orphaned, stop_signal};
use nvfio_host::programs::Fio;
use nvfio_report::{FIO_OUTPUT, Mode, Problem};

use super::invocation::Invocation;
use super::scratch::{NoScratchSpace, check_room};
use crate::job::{CellScope, Section};

use crate::plan::fitness::demands;
use crate::plan::grid::skipped;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Longer than the engine's and the kernel's time limits for a command.
const TIME_TO_DRAIN: Duration = Duration::from_secs(40);
const MAX_MESSAGES: usize = 8;
/// From the engine, for every job. The table and the report say it themselves.
const EMULATION_NOTICE: &str = "pages (emulated";
/// From fio, for each command that a job runs.
const COMMAND_NOTICE: &str = " : Saving output of ";

/// fio's own options that came after the oldest release that the engine is built for, each with its own.
const LATER_OPTIONS: [(&str, [u32; 2]); 6] = [
    ("fdp", [3, 34]),
    ("fdp_pli", [3, 34]),
    ("fdp_pli_select", [3, 36]),
    ("num_range", [3, 37]),
    ("dataplacement", [3, 38]),
    ("dp_scheme", [3, 38]),
];

/// Why fio would not do the invocation's work. In most of these cases it says nothing, and reports success.
pub(crate) fn obstacle(fio: &Fio, invocation: &Invocation) -> Option<Problem> {
    let is_old = fio.is_older_than([3, 39]);
    let workloads = || invocation.sections.iter().map(|placed| &placed.workload);
    let flushes = workloads().any(|workload| workload.flushes);
    let trims =
        invocation.any(Section::may_trim) || workloads().any(|workload| workload.replays_trims());
    let too_old =
        |what: &str| Some(skipped(format!("{} {what}", fio.version), "use fio 3.39 or later"));
    let is_lacking = |(name, release): &(&str, _)| {
        fio.is_older_than(*release) && invocation.any(|section| section.is_on(name))
    };
    if let Some((name, [major, minor])) = LATER_OPTIONS.into_iter().find(is_lacking) {
        let remedy = format!("use fio {major}.{minor} or later");
        return Some(skipped(format!("{} has no option {name}", fio.version), remedy));
    }
    match invocation.cell.mode {
        Mode::IoUringCmd
            if is_old && invocation.sections.iter().any(|it| it.format.metadata_size > 0) =>
        {
            too_old("may send no buffer for the metadata under io_uring_cmd")
        }
        Mode::Libaio if !fio.has_libaio() => Some(skipped(
            format!("this {} was built without libaio", fio.version),
            "install your distribution's fio",
        )),
        Mode::IoUringPoll if flushes => {
            Some(skipped("a polled io_uring cannot flush", "compare with the mode io_uring"))
        }
        Mode::IoUringCmd if is_old && (flushes || trims) => {
            too_old("may drop flushes and trims under io_uring_cmd")
        }
        Mode::IoUringCmd
            if is_old && invocation.any(|s| !demands(s, CellScope::Passthrough).is_empty()) =>
        {
            too_old("lacks options that the job has for io_uring_cmd")
        }
        Mode::IoUring | Mode::IoUringPoll | Mode::Libaio
            if is_old
                && invocation.any(|s| s.uses_drive() && s.pattern().ends_with("trimwrite")) =>
        {
            too_old("may send the writes of trimwrite to the page cache")
        }
        _ => None,
    }
}

/// All but the job file.
pub(crate) fn arguments(invocation: &Invocation, scratch: &Path) -> Vec<OsString> {
    let mut output = OsString::from("--output=");
    output.push(scratch.join(FIO_OUTPUT));
    // Percentiles are worked out from the histograms of json+.
    let mut arguments = vec!["--eta=never".into(), "--output-format=json+".into(), output];
    if !invocation.any(|section| !section.is_read_only()) {
        arguments.push("--readonly".into());
    }
    arguments
}

/// What came of running fio.
pub(crate) struct Ended {
    pub(crate) messages: Vec<String>,
    pub(crate) elapsed: Duration,
    /// It names those messages.
    pub(crate) failure: Option<String>,
}

/// Runs `text` to its end, with the arguments of `invocation`, which it starts with. `execute` is
/// like [`execute`], and gets those and the log.
pub(crate) fn run(
    invocation: &Invocation,
    text: &str,
    scratch: &Path,
    execute: impl FnOnce(&[OsString], &Path) -> Result<(ExitStatus, Duration)>,
) -> Result<Ended> {
    let (job, log) = (scratch.join("job.fio"), scratch.join("messages"));
    fs::write(&job, text).map_err(NoScratchSpace::from)?;
    let (status, elapsed) =
        execute(&[arguments(invocation, scratch), vec![job.into()]].concat(), &log)?;

    check_room(scratch)?;
    // fio puts some of its messages in front of the JSON.
    let output = fs::read(scratch.join(FIO_OUTPUT)).unwrap_or_default();
    let said = String::from_utf8_lossy(&[fs::read(log)?, output].concat()).into_owned();
    let mut messages = Vec::new();
    for line in said.lines().take_while(|&line| line != "{").map(str::trim) {
        let is_news = !line.is_empty()
            && ![EMULATION_NOTICE, COMMAND_NOTICE].iter().any(|it| line.contains(it));
        if is_news && messages.len() < MAX_MESSAGES && !messages.contains(&line.into()) {
            messages.push(line.to_owned());
        }
    }
    let failure =
        (!status.success()).then(|| format!("fio failed ({status}): {}", messages.join(" ")));
    // fio ends early, but well, on a signal that was sent to it alone.
    let is_stopped = failure.is_none() && said.contains("fio: terminating on signal");
    ensure!(!is_stopped, "fio was stopped by a signal");
    Ok(Ended { messages, elapsed, failure })
}

/// Runs fio on this machine, with its messages going to `log`. Returns how it ended, and when.
pub(crate) fn execute(
    fio: &Path,
    arguments: &[OsString],
    log: &Path,
    interrupt: &Interrupt,
) -> Result<(ExitStatus, Duration)> {
    let (messages, mut command) =
        (File::create(log).map_err(NoScratchSpace::from)?, Command::new(fio));
    command.args(arguments).stdin(Stdio::null()).stdout(messages.try_clone()?).stderr(messages);
    let started = Instant::now();
    let status = wait(&mut command, interrupt).with_context(|| format!("{}", fio.display()))?;
    ensure!(!interrupt.happened(), "interrupted");
    Ok((status, started.elapsed()))
}

fn wait(command: &mut Command, interrupt: &Interrupt) -> Result<ExitStatus> {
    signal_when_orphaned(command, stop_signal());
    let mut child = command.spawn()?;
    let mut stopping: Option<Instant> = None;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        if stopping.is_some_and(|since| since.elapsed() > TIME_TO_DRAIN) {
            child.kill()?;
        } else if stopping.is_none() && interrupt.happened() {
            kill(Pid::from_raw(child.id().try_into()?), stop_signal())?;
            stopping = Some(Instant::now());
        }
        sleep(POLL_INTERVAL);
    }
}
