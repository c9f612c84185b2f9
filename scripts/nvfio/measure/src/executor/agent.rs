//! `nvfio agent`, which works for a caller on its standard input and output.
//!
//! On a host it runs the command in a scratch folder, and sends what that adds to the results: the
//! caller's folder is the only lasting one. The command is stopped as by Ctrl-C when the caller says
//! so, goes away or falls silent. It then puts the drives back itself.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{dup2_stdin, dup2_stdout};
use nvfio_host::process::Interrupt;
use nvfio_report::Mirror;
use nvfio_util::tell;

use super::assigned::serve_cells;
use super::order::Call;
use super::scratch::ScratchFolder;
use crate::protocol::{Ending, FrameLink, LONGEST_SILENCE, MOST_BODY_BYTES, Message};

/// Seldom enough not to disturb what is measured.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The command runs this many folders down, so that an input's path may climb as many.
const DEPTH: usize = 16;

/// `run` runs a call's command, without a report. A guest shares its caller's files.
pub fn serve_caller(is_in_guest: bool, run: impl FnOnce(Call) -> Result<Ending>) -> Result<()> {
    // Anywhere else, a guest's addresses are those of drives that nobody has named.
    ensure!(
        !is_in_guest || nvfio_guest::inside().is_some(),
        "only a sweep starts this, in its guest"
    );
    // No other code, and no child, may read or write the link.
    let input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    dup2_stdin(File::open("/dev/null")?).and(dup2_stdout(io::stderr()))?;
    let silence = if is_in_guest { Duration::MAX } else { LONGEST_SILENCE };
    let mut link = FrameLink::new(input, output, Default::default(), silence);
    let ending = serve(&mut link, is_in_guest, run);
    let failed = |error| Message::Failed(format!("{error:#}"));
    link.send(ending.map_or_else(failed, Message::Ended), Vec::new());
    link.close();
    Ok(())
}

fn serve(
    link: &mut FrameLink,
    is_in_guest: bool,
    run: impl FnOnce(Call) -> Result<Ending>,
) -> Result<Ending> {
    let interrupt = Interrupt::catch()?;
    let scratch = (!is_in_guest).then(ScratchFolder::for_process);
    let scratch = scratch.transpose().context("cannot make a scratch folder")?;
    if let Some(folder) = scratch.as_ref().map(|it| it.path().join("in/".repeat(DEPTH))) {
        fs::create_dir_all(&folder).and_then(|()| std::env::set_current_dir(&folder))?;
    }
    let (mut caller, devices) = loop {
        ensure!(!interrupt.happened(), "interrupted");
        match link.receive(POLL_INTERVAL)? {
            None => {}
            Some((Message::Input(path), text)) if !is_in_guest => keep_input(&path, &text)?,
            Some((Message::Command { caller, devices }, _)) => break (caller, devices),
            Some((Message::Take(devices), _)) if is_in_guest => {
                return serve_cells(link, &devices, &interrupt).map(|()| Ending::Interrupted);
            }
            Some((other, _)) => bail!("{other:?} came out of turn"),
        }
    };
    let results = scratch.as_ref().map(|it| Mirror::at(it.path().join("out"))).transpose()?;
    if let Some(results) = &results {
        caller.out = results.path().into();
    }
    let ((start, has_started), has_ended) = (mpsc::channel(), AtomicBool::new(false));
    let call = Call { caller, devices, is_in_guest, to_caller: link.sender(), start: has_started };
    let mut results =
        results.map(|mirror| SharedResults { mirror, inodes: HashMap::new(), index: Vec::new() });
    let (ending, followed) = thread::scope(|scope| {
        let follower = scope.spawn(|| {
            let followed = follow(link, results.as_mut(), start, &has_ended, &interrupt);
            followed.inspect_err(|_| interrupt.raise())
        });
        let ending = run(call);
        has_ended.store(true, Ordering::Relaxed);
        (ending, follower.join().expect("no panic"))
    });
    followed?;
    results.map_or(Ok(()), |mut results| results.send_news(link)).and(ending)
}

/// Serves the link until the command has ended, or is to be stopped.
fn follow(
    link: &mut FrameLink,
    mut results: Option<&mut SharedResults>,
    start: Sender<()>,
    has_ended: &AtomicBool,
    interrupt: &Interrupt,
) -> Result<()> {
    let mut has_started = false;
    while !has_ended.load(Ordering::Relaxed) && !interrupt.happened() {
        match (link.receive(POLL_INTERVAL)?, &mut results) {
            (None, Some(results)) if has_started => results.send_news(link)?,
            (None, _) => {}
            (Some((Message::Record(name), contents)), Some(results)) if !has_started => {
                results.keep(name, &contents)?;
            }
            (Some((Message::Start, _)), _) => has_started = start.send(()).is_ok(),
            _ => interrupt.raise(),
        }
    }
    Ok(())
}

fn keep_input(path: &Path, text: &[u8]) -> Result<()> {
    let climbs = path.components().filter(|part| *part == Component::ParentDir).count();
    ensure!(path.is_relative() && climbs <= DEPTH, "{} is too far away", path.display());
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

/// A host's copy of the result folder, and what the caller has of it.
struct SharedResults {
    mirror: Mirror,
    /// By name. A file is only ever replaced whole.
    inodes: HashMap<String, u64>,
    index: Vec<u8>,
}

impl SharedResults {
    /// Sends what the caller does not have, and then the index that counts it.
    fn send_news(&mut self, link: &FrameLink) -> Result<()> {
        let news = self.mirror.index()?.filter(|(_, index)| *index != self.index);
        let Some((index_name, index)) = news else { return Ok(()) };
        for name in self.mirror.repeats()? {
            let file = self.mirror.path().join(&name);
            let metadata = file.metadata()?;
            if self.inodes.insert(name.clone(), metadata.ino()) == Some(metadata.ino()) {
                continue;
            }
            if metadata.len() > MOST_BODY_BYTES {
                let most = MOST_BODY_BYTES >> 20;
                tell(format_args!("{name} is larger than {most} MiB, and is not kept"));
            } else {
                link.send(Message::Record(name), fs::read(file)?);
            }
        }
        link.send(Message::Record(index_name.into()), index.clone());
        self.index = index;
        Ok(())
    }

    fn keep(&mut self, name: String, contents: &[u8]) -> Result<()> {
        self.mirror.store(&name, contents)?;
        let inode = self.mirror.path().join(&name).metadata()?.ino();
        self.inodes.insert(name, inode);
        Ok(())
    }
}
