//! An agent's scratch folder, which does not outlive it.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::Result;
use tempfile::TempDir;

/// Removed when dropped, and also when this process is killed.
pub(super) struct ScratchFolder {
    folder: TempDir,
    /// It acts once its input is closed, which the kernel does after any end.
    remover: Child,
}

impl ScratchFolder {
    /// All later temporary files of this process lie in it.
    pub(super) fn for_process() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("nvfio-").tempdir()?;
        let mut remover = Command::new("sh");
        remover.args(["-c", r#"read -r _; rm -rf -- "$0""#]).arg(folder.path()).process_group(0);
        let remover =
            remover.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        // It fails only if another folder has been named already.
        let _ = tempfile::env::override_temp_dir(folder.path());
        Ok(Self { folder, remover })
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }
}

impl Drop for ScratchFolder {
    fn drop(&mut self) {
        // Waiting closes its input.
        let _ = self.remover.wait();
    }
}
