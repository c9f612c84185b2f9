//! QEMU's command line, and the process that runs it.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use nvfio_host::process::{end_child, signal_when_orphaned};
use procfs::process::{Process, Stat};

use crate::lockstep;

pub(crate) const PROGRAM: &str = "qemu-system-x86_64";
const EXIT_GRACE: Duration = Duration::from_secs(5);

/// Makes `value` safe inside a comma-separated option.
pub(crate) fn escape(value: &str) -> String {
    value.replace(',', ",,")
}

/// A command line in the making.
pub(crate) struct Qemu {
    command: Command,
    scratch: Vec<File>,
    counts: bool,
    /// Its descriptor 0.
    pub(crate) input: Option<UnixStream>,
}

impl Qemu {
    pub(crate) fn new(program: &Path) -> Self {
        let mut command = Command::new(program);
        command.args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"]);
        command.args(["-name", "debug-threads=on"]);
        Self { command, scratch: Vec::new(), counts: false, input: None }
    }

    pub(crate) fn argument(&mut self, argument: impl AsRef<OsStr>) {
        self.command.arg(argument);
    }

    pub(crate) fn option(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.command.arg(name).arg(value);
    }

    pub(crate) fn device(&mut self, description: impl AsRef<OsStr>) {
        self.option("-device", description);
    }

    /// Adds a port that gives its device bus `number` and an IOMMU group of its own, and names it.
    pub(crate) fn root_port(&mut self, number: usize) -> String {
        let (slot, id) = (number + 1, format!("port{number}"));
        self.device(format!("pcie-root-port,id={id},chassis={number},addr={slot:#x},io-reserve=0"));
        id
    }

    /// Makes a nanosecond of the guest one instruction, however busy the host is.
    pub(crate) fn count_instructions(&mut self) {
        self.option("-icount", "shift=0,sleep=off");
        self.counts = true;
    }

    /// A file, and the path by which QEMU opens it. It has no name, so not even SIGKILL leaves it
    /// behind.
    pub(crate) fn scratch_file(&mut self) -> Result<(File, String)> {
        let file = tempfile::tempfile().context("cannot make a temporary file. Check TMPDIR")?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        let handle = file.try_clone()?;
        self.scratch.push(file);
        Ok((handle, path))
    }

    /// Adds a character device, and returns the file that collects its output.
    pub(crate) fn sink(&mut self, id: &str) -> Result<File> {
        let (file, path) = self.scratch_file()?;
        self.option("-chardev", format!("file,id={id},path={path}"));
        Ok(file)
    }

    /// Starts QEMU with its own messages going to `log`.
    pub(crate) fn start(mut self, log: &File) -> Result<Running> {
        let input = self.input.map_or_else(Stdio::null, |socket| OwnedFd::from(socket).into());
        self.command.stdin(input).stdout(log.try_clone()?).stderr(log.try_clone()?);
        signal_when_orphaned(&mut self.command, Signal::SIGKILL);
        if self.counts {
            lockstep::prepare(&mut self.command)?;
        }
        let child = self.command.spawn().with_context(|| {
            format!("cannot start {PROGRAM} (on Debian: sudo apt-get install qemu-system-x86)")
        })?;
        let mut running = Running { child, _scratch: self.scratch };
        if self.counts {
            let id = running.id();
            lockstep::engage(|| cpu_thread(id, 0), || running.has_exited())?;
        }
        Ok(running)
    }
}

/// A QEMU process, which ends when this is dropped.
pub(crate) struct Running {
    child: Child,
    _scratch: Vec<File>,
}

/// The ID of the thread that runs one of the guest's CPUs, once QEMU has made it.
pub fn cpu_thread(qemu: u32, cpu: usize) -> Option<i32> {
    let threads = Process::new(qemu.cast_signed()).and_then(|qemu| qemu.tasks()).ok()?;
    let runs_it =
        |it: &Stat| it.comm.starts_with(&format!("CPU {cpu}/")) || it.comm.starts_with("ALL CPUs/");
    threads.flatten().flat_map(|thread| thread.stat()).find(runs_it).map(|thread| thread.pid)
}

impl Running {
    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok()?
    }

    pub(crate) fn has_exited(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Not SIGKILL at first, so that disk images and the trace are complete.
        end_child(&mut self.child, EXIT_GRACE);
    }
}
