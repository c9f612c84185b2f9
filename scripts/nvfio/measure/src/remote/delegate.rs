//! A host's side: runs the caller's command in a scratch folder, and sends its results back.
//!
//! The command is stopped as by Ctrl-C when the caller says so, goes away or falls silent. It then
//! puts the drives back itself.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::kill;
use nix::unistd::Pid;
use nvfio_host::process::{Interrupt, signal_when_orphaned, stop_signal};
use nvfio_report::Mirror;
use nvfio_util::tell;

use super::link::{Frame, FrameLink, LONGEST_SILENCE, MOST_BODY_BYTES};
use super::message::{Message, OnHost};

/// Seldom enough not to disturb what is measured.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The command runs this many folders down, so that an input's path may climb as many.
const DEPTH: usize = 16;

/// `nvfio on-host`. It talks on standard input and output.
pub fn run_for_caller() -> Result<()> {
    let scratch = tempfile::Builder::new().prefix("nvfio-").tempdir();
    let scratch = scratch.context("cannot make a scratch folder")?;
    let mut delegate = Delegate {
        link: FrameLink::new(io::stdin(), io::stdout(), Default::default(), LONGEST_SILENCE),
        interrupt: Interrupt::catch()?,
        working_folder: scratch.path().join("in/".repeat(DEPTH)),
        answer: scratch.path().join("answer"),
        results: Mirror::at(scratch.path().join("out"))?,
        shared: HashMap::new(),
        shared_index: Vec::new(),
    };
    fs::create_dir_all(&delegate.working_folder)?;
    let status = delegate.serve()?;
    delegate.link.send(Message::Ended(status.code()), Vec::new());
    // The caller hangs up once it has all.
    while delegate.next_frame().is_ok() {}
    Ok(())
}

struct Delegate {
    link: FrameLink,
    interrupt: Interrupt,
    working_folder: PathBuf,
    /// The command's standard output.
    answer: PathBuf,
    results: Mirror,
    /// The files that the caller has, each with its inode. A file is only ever replaced whole.
    shared: HashMap<String, u64>,
    shared_index: Vec<u8>,
}

impl Delegate {
    fn serve(&mut self) -> Result<ExitStatus> {
        let (arguments, command, devices) = loop {
            match self.next_frame()? {
                (Message::Input(path), text) => self.keep_input(&path, &text)?,
                (Message::Check { arguments, command, devices }, _) => {
                    break (arguments, command, devices);
                }
                (other, _) => bail!("{other:?} came before the check"),
            }
        };
        let check = OnHost { command, devices, out: self.results.path().into(), only_checks: true };
        let status = self.run(&arguments, &check)?;
        if !status.success() {
            return Ok(status);
        }
        self.link
            .send(Message::Ready(serde_json::from_slice(&fs::read(&self.answer)?)?), Vec::new());
        loop {
            match self.next_frame() {
                Ok((Message::Record(name), contents)) => self.keep_record(name, &contents)?,
                Ok((Message::Start, _)) => break,
                // Another host was not ready.
                _ => return Ok(status),
            }
        }
        self.run(&arguments, &OnHost { only_checks: false, ..check })
    }

    fn next_frame(&self) -> Result<Frame> {
        loop {
            ensure!(!self.interrupt.happened(), "interrupted");
            if let Some(frame) = self.link.receive(POLL_INTERVAL)? {
                return Ok(frame);
            }
        }
    }

    fn keep_input(&self, path: &Path, text: &[u8]) -> Result<()> {
        let climbs = path.components().filter(|part| *part == Component::ParentDir).count();
        ensure!(path.is_relative() && climbs <= DEPTH, "{} is too far away", path.display());
        let file = self.working_folder.join(path);
        file.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(&file, text).with_context(|| format!("cannot write {}", file.display()))
    }

    /// Returns only once the command has ended, whatever else goes wrong.
    fn run(&mut self, arguments: &[String], on_host: &OnHost) -> Result<ExitStatus> {
        let (subcommand, flags) = arguments.split_first().context("the command is empty")?;
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(subcommand).arg(format!("--on-host={}", serde_json::to_string(on_host)?));
        command.args(flags).current_dir(&self.working_folder);
        command.stdin(Stdio::null()).stdout(File::create(&self.answer)?);
        signal_when_orphaned(&mut command, stop_signal());
        let mut child = command.spawn().context("cannot start nvfio again")?;

        let watched = self.watch(&mut child);
        if child.try_wait()?.is_none() {
            kill(Pid::from_raw(child.id().try_into()?), stop_signal())?;
        }
        let status = child.wait()?;
        watched.and_then(|()| self.send_news()).map(|()| status)
    }

    /// Until the command has ended, or is to be stopped.
    fn watch(&mut self, child: &mut Child) -> Result<()> {
        while child.try_wait()?.is_none()
            && !self.interrupt.happened()
            && self.link.receive(POLL_INTERVAL)?.is_none()
        {
            self.send_news()?;
        }
        Ok(())
    }

    /// Sends what the caller does not have, and then the index that counts it.
    fn send_news(&mut self) -> Result<()> {
        let Some((index_name, index)) = self.results.index()? else { return Ok(()) };
        if index == self.shared_index {
            return Ok(());
        }
        for name in self.results.repeats()? {
            let file = self.results.path().join(&name);
            let metadata = file.metadata()?;
            if self.shared.insert(name.clone(), metadata.ino()) == Some(metadata.ino()) {
                continue;
            }
            if metadata.len() > MOST_BODY_BYTES {
                tell(format_args!(
                    "{name} is larger than {} MiB, and is not kept",
                    MOST_BODY_BYTES >> 20
                ));
            } else {
                self.link.send(Message::Record(name), fs::read(file)?);
            }
        }
        self.link.send(Message::Record(index_name.into()), index.clone());
        self.shared_index = index;
        Ok(())
    }

    fn keep_record(&mut self, name: String, contents: &[u8]) -> Result<()> {
        self.results.store(&name, contents)?;
        let inode = self.results.path().join(&name).metadata()?.ino();
        self.shared.insert(name, inode);
        Ok(())
    }
}
