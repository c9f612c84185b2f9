//! The socket. Whoever can open it gets the drive, so only its owner can.

use std::fs;
use std::io::ErrorKind;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::sys::socket::{Shutdown, shutdown};
use nix::sys::stat::{Mode, umask};

/// Dropping it ends a wait for a client, and removes the file.
pub(crate) struct Socket {
    listener: UnixListener,
    path: PathBuf,
}

impl Socket {
    /// Replaces only a socket that a killed server left. No other thread may be making files.
    pub(crate) fn bind(path: &Path) -> Result<Self> {
        let culprit = || format!("--socket {}", path.display());
        if let Ok(found) = fs::symlink_metadata(path) {
            let is_left = found.file_type().is_socket()
                && UnixStream::connect(path)
                    .is_err_and(|it| it.kind() == ErrorKind::ConnectionRefused);
            ensure!(
                is_left,
                "{}: it exists, and is no socket or is in use. Name another",
                culprit()
            );
            fs::remove_file(path).with_context(culprit)?;
        }
        // Not afterwards, when someone could have connected.
        let mask = umask(Mode::from_bits_truncate(0o177));
        let listener = UnixListener::bind(path);
        umask(mask);
        let remedy =
            || format!("{}: name a short path in a folder that you can write to", culprit());
        Ok(Self { listener: listener.with_context(remedy)?, path: path.to_owned() })
    }

    pub(crate) fn listener(&self) -> Result<OwnedFd> {
        Ok(self.listener.try_clone()?.into())
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = shutdown(self.listener.as_raw_fd(), Shutdown::Both);
        let _ = fs::remove_file(&self.path);
    }
}
