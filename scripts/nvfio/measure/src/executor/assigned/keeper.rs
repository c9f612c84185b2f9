//! Starting and ending a guest's processes.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail};
use nvfio_guest::{Counters, Guest};
use nvfio_host::process::{end_child, signal_when_orphaned, stop_signal};
use nvfio_util::wait_until;

use super::observer::Processes;

/// For a server to make its socket, and to end after its guest.
const SERVER_LIMIT: Duration = Duration::from_secs(60);

/// The thread that starts the processes, and whose end would end them.
pub(super) struct Keeper {
    must_stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<Result<u8>>>,
}

struct Server(Child);

impl Keeper {
    /// Each server comes with its socket. QEMU is the first of the processes.
    pub(super) fn start(
        guest: Guest,
        agent: Vec<OsString>,
        servers: Vec<(Command, PathBuf)>,
    ) -> Result<(Self, Processes)> {
        let (must_stop, (started, has_started)) = (Arc::<AtomicBool>::default(), mpsc::channel());
        let is_stopped = Arc::clone(&must_stop);
        let thread = thread::spawn(move || {
            let counters = Counters::for_children();
            let mut servers = servers.into_iter().map(Server::start).collect::<Result<Vec<_>>>()?;
            let ids: Vec<_> = servers.iter().map(|server| server.0.id()).collect();
            let report =
                |qemu| drop(started.send(Processes { ids: [vec![qemu], ids].concat(), counters }));
            let mut lost = None;
            let status = guest.run_under_kvm(&agent, report, || {
                lost = servers.iter_mut().find_map(Server::failure);
                lost.is_some() || is_stopped.load(Ordering::Relaxed)
            });
            lost.map_or(status, |status| bail!("nvfio lend ended before its guest ({status})"))
        });
        let mut keeper = Self { must_stop, thread: Some(thread) };
        let processes = has_started.recv().map_err(|_| keeper.stop())?;
        Ok((keeper, processes))
    }

    pub(super) fn is_running(&self) -> bool {
        self.thread.as_ref().is_some_and(|thread| !thread.is_finished())
    }

    /// Returns what is to be said of the guest's end.
    pub(super) fn stop(&mut self) -> Error {
        self.must_stop.store(true, Ordering::Relaxed);
        match self.thread.take().map(JoinHandle::join) {
            Some(Ok(Err(error))) => error,
            _ => anyhow!("the sweep's agent in the guest has ended"),
        }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Server {
    fn start((mut command, socket): (Command, PathBuf)) -> Result<Self> {
        signal_when_orphaned(&mut command, stop_signal());
        let mut server =
            Self(command.stdin(Stdio::null()).spawn().context("cannot start nvfio lend")?);
        wait_until(SERVER_LIMIT, || socket.exists() || server.failure().is_some());
        Ok(server)
    }

    /// It ends well by itself after its guest.
    fn failure(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().ok().flatten().filter(|status| !status.success())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        end_child(&mut self.0, SERVER_LIMIT);
    }
}
