//! The caller's side of one host. Nothing that comes from the host is trusted.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, ensure};
use nvfio_host::process::Interrupt;
use nvfio_report::{Mirror, printable};
use nvfio_util::{lock, tell, wait_until};

use super::inputs::Inputs;
use crate::protocol::{Ending, FrameLink, LONGEST_SILENCE, Message, Readiness};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// For ssh to pass on its last words and end, once the link is closed.
const TIME_TO_HANG_UP: Duration = Duration::from_secs(5);
/// For a host to put its drives back after Ctrl-C. It goes on with that if we leave.
const TIME_TO_STOP: Duration = Duration::from_secs(180);
const MOST_LINE_BYTES: usize = 2000;
/// What one host may send in one run, with each file taken to fill at least a block.
const MOST_BYTES: usize = 4 << 30;
const BLOCK: usize = 4096;

pub(super) struct Connection {
    ssh: Child,
    link: FrameLink,
    relay: JoinHandle<()>,
    /// The last line on standard error.
    last_words: Arc<Mutex<String>>,
}

impl Connection {
    /// What the host says on standard error is passed on, after its `name`.
    pub(super) fn open(name: &str, mut ssh: Command, preamble: Arc<[u8]>) -> Result<Self> {
        // Ctrl-C must not end ssh, through which the host's last results have yet to come.
        ssh.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let program = ssh.get_program().to_owned();
        let mut ssh = ssh.spawn().with_context(|| {
            format!("cannot run {}. Install OpenSSH's client, or pass --ssh", program.display())
        })?;
        let pipes = ssh.stdout.take().zip(ssh.stdin.take()).zip(ssh.stderr.take());
        let ((input, output), messages) = pipes.context("ssh has no pipes")?;
        let last_words = Arc::<Mutex<String>>::default();
        let (name, kept) = (name.to_owned(), Arc::clone(&last_words));
        let relay = thread::spawn(move || relay(&name, messages, &kept));
        Ok(Self {
            ssh,
            link: FrameLink::new(input, output, preamble, LONGEST_SILENCE),
            relay,
            last_words,
        })
    }

    /// `command` is the message of that name.
    pub(super) fn check(
        self,
        inputs: &Inputs,
        command: Message,
        interrupt: &Interrupt,
    ) -> Result<(Self, Readiness)> {
        for (path, text) in inputs.files() {
            self.link.send(Message::Input(path.into()), text.into());
        }
        self.link.send(command, Vec::new());
        let error = loop {
            match self.link.receive(POLL_INTERVAL) {
                Ok(None) if interrupt.happened() => break anyhow!("interrupted"),
                Ok(None) => {}
                Ok(Some((Message::Ready(readiness), _))) => return Ok((self, readiness)),
                Ok(Some((other, _))) => break unexpected(other),
                Err(error) => match self.close() {
                    said if said.is_empty() => return Err(harmless(error)),
                    said => return Err(harmless(anyhow!("{error:#} ({said})"))),
                },
            }
        };
        self.close();
        Err(harmless(error))
    }

    /// Runs the command from where `results` are, and keeps them up to date.
    pub(super) fn run(self, results: &Mirror, interrupt: &Interrupt) -> Result<()> {
        let ran = self.start(results).and_then(|()| self.collect(results, interrupt));
        self.close();
        ran.map_err(harmless)
    }

    fn start(&self, results: &Mirror) -> Result<()> {
        if let Some((index_name, index)) = results.index()? {
            // Going on takes no logs.
            for name in results.repeats()?.into_iter().filter(|name| name.ends_with(".json")) {
                let file = results.path().join(&name);
                let contents =
                    fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
                self.link.send(Message::Record(name), contents);
            }
            self.link.send(Message::Record(index_name.into()), index);
        }
        self.link.send(Message::Start, Vec::new());
        Ok(())
    }

    fn collect(&self, results: &Mirror, interrupt: &Interrupt) -> Result<()> {
        let (mut bytes, mut stopping) = (0, None);
        loop {
            if interrupt.happened() {
                let since = stopping.get_or_insert_with(|| {
                    self.link.send(Message::Stop, Vec::new());
                    Instant::now()
                });
                ensure!(since.elapsed() < TIME_TO_STOP, "it did not stop in time");
            }
            let cut_off =
                |error| anyhow!("{error:#}. If nvfio was killed, run nvfio release there");
            match self.link.receive(POLL_INTERVAL).map_err(cut_off)? {
                None => {}
                Some((Message::Record(name), contents)) => {
                    // Each index takes the place of the last.
                    bytes += if name.contains('/') { contents.len().max(BLOCK) } else { 0 };
                    ensure!(bytes < MOST_BYTES, "it sent more than {} GiB", MOST_BYTES >> 30);
                    results.store(&name, &contents)?;
                }
                Some((Message::Ended(Ending::Finished(None)), _)) => {
                    ensure!(results.index()?.is_some(), "it ended without any results");
                    return Ok(());
                }

                Some((other, _)) => return Err(unexpected(other)),
            }
        }
    }

    /// Gives the host's last words.
    pub(super) fn close(self) -> String {
        let Self { mut ssh, link, relay, last_words } = self;
        drop(link);
        wait_until(TIME_TO_HANG_UP, || relay.is_finished());
        let _ = ssh.kill().and_then(|()| ssh.wait());
        std::mem::take(&mut lock(&last_words))
    }
}

fn unexpected(message: Message) -> Error {
    match message {
        Message::Failed(reason)
        | Message::Ended(Ending::Stopped(reason) | Ending::Finished(Some(reason))) => {
            anyhow!(reason)
        }
        Message::Ended(Ending::Interrupted) => anyhow!("it was interrupted"),
        _ => anyhow!("it sent a message out of turn"),
    }
}

/// Short, and with nothing that a terminal would obey.
fn harmless(error: Error) -> Error {
    anyhow!(printable(&String::from_iter(format!("{error:#}").chars().take(MOST_LINE_BYTES))))
}

fn relay(name: &str, messages: impl Read, last_words: &Mutex<String>) {
    let (mut messages, mut bytes) = (BufReader::new(messages), Vec::new());
    let most = MOST_LINE_BYTES as u64;
    while messages.by_ref().take(most).read_until(b'\n', &mut bytes).is_ok_and(|count| count > 0) {
        let line = printable(String::from_utf8_lossy(&std::mem::take(&mut bytes)).trim_end());
        tell(format_args!("{name}: {line}"));
        if !line.is_empty() {
            *lock(last_words) = line;
        }
    }
}
