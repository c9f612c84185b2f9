//! One run of the guest: passes on its output, and waits for its status or the time limit.

use std::fmt;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};

use crate::qemu::Qemu;

const CONSOLE_LINES: usize = 30;
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The guest's kernel panicked before it had started any program.
#[derive(Debug)]
pub(crate) struct EarlyPanic;

impl fmt::Display for EarlyPanic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the guest's kernel did not boot")
    }
}

/// Boots the machine and returns the exit status of the command in it.
pub(crate) fn run(
    mut qemu: Qemu,
    time_limit: Duration,
    started: impl FnOnce(u32),
    mut must_stop: impl FnMut() -> bool,
) -> Result<u8> {
    let console = qemu.sink("console")?;
    qemu.option("-serial", "chardev:console");
    qemu.device("virtio-serial-pci,max_ports=5");
    // Files, not pipes: QEMU would hold output back from a slow reader, and lose it on exit.
    let mut port = |name| {
        qemu.device(format!("virtserialport,chardev={name}"));
        qemu.sink(name)
    };
    let (stdout, stderr, mut status) = (port("stdout")?, port("stderr")?, port("status")?);
    let is_linked = qemu.input.is_some();
    if is_linked {
        qemu.option("-chardev", "socket,id=link,fd=0");
        qemu.device("virtserialport,chardev=link");
    }
    let (log, _) = qemu.scratch_file()?;

    let start = Instant::now();
    let mut machine = qemu.start(&log)?;
    started(machine.id());
    let ended = AtomicBool::new(false);
    let (mut report, mut exit) = (String::new(), None);
    let timed_out = thread::scope(|scope| {
        let relays = [
            scope.spawn(|| relay(stdout, io::stdout(), &ended)),
            scope.spawn(|| relay(stderr, io::stderr(), &ended)),
        ];
        let timed_out = loop {
            let stopped = machine.has_exited()
                || must_stop()
                || !is_linked && relays.iter().any(|relay| relay.is_finished());
            if status.read_to_string(&mut report).is_err() || report.ends_with('\n') || stopped {
                break false;
            }
            if start.elapsed() > time_limit {
                break true;
            }
            thread::sleep(POLL_INTERVAL);
        };
        exit = machine.exit_status();
        drop(machine);
        ended.store(true, Ordering::Release);
        let relayed = relays.into_iter().try_for_each(|relay| relay.join().expect("no panic"));
        let is_excused = |error: &io::Error| is_linked && error.kind() == ErrorKind::BrokenPipe;
        let relayed = relayed.or_else(|error| if is_excused(&error) { Ok(()) } else { Err(error) });
        relayed.context("cannot pass on the guest's output").map(|()| timed_out)
    })?;

    if let Ok(status) = report.trim().parse() {
        return Ok(status);
    }
    let console = text_of(console)?;
    let is_early = console.contains("Kernel panic") && !console.contains("init has begun");
    let console = last_lines("The guest's console", &console);
    if timed_out {
        let limit = humantime::format_duration(time_limit);
        bail!("the guest was stopped at its time limit of {limit}. Raise --timeout{console}");
    }
    let qemu = last_lines("QEMU", &text_of(log)?);
    let cause = match exit {
        Some(exit) if exit.success() => ": it reset itself or powered off".into(),
        Some(exit) => format!(": QEMU failed with {exit}"),
        None => String::new(),
    };
    let error = anyhow!("the guest ended before its command did{cause}{qemu}{console}");
    Err(if is_early { error.context(EarlyPanic) } else { error })
}

/// Copies a growing file until the guest has ended.
fn relay(mut from: File, mut to: impl Write, ended: &AtomicBool) -> io::Result<()> {
    loop {
        let last_round = ended.load(Ordering::Acquire);
        io::copy(&mut from, &mut to)?;
        to.flush()?;
        if last_round {
            return Ok(());
        }
        thread::sleep(POLL_INTERVAL);
    }
}

fn text_of(mut file: File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn last_lines(source: &str, text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    match &lines[lines.len().saturating_sub(CONSOLE_LINES)..] {
        [] => String::new(),
        last => format!("\n{source} said:\n  {}", last.join("\n  ")),
    }
}
