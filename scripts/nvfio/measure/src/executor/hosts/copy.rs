//! This build of nvfio, for a host that lacks it.

use std::fs;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result};
use nvfio_host::process::Interrupt;
use nvfio_host::programs::{self, BUNDLED_FIO};
use nvfio_util::wait_until;

use crate::protocol::LONGEST_SILENCE;

/// Its arguments are the words before `nvfio`, such as `sudo`. A copy that does not run there,
/// as on another architecture, gives way to an installed nvfio.
const START: &str = r#"if problem=$("$@" "$d/bin/nvfio" doctor sim 2>&1 </dev/null); then
    "$@" "$d/bin/nvfio" agent
elif "$@" nvfio --version >/dev/null 2>&1 </dev/null; then
    "$@" nvfio agent
else
    echo "nvfio: it has no nvfio, and this build does not run there. Install one, or call from the archive of scripts/package:" $problem >&2
    exit 2
fi"#;

/// The files, one after the other, and the script that takes them from its input.
#[derive(Clone)]
pub(super) struct BuildCopy {
    pub(super) bytes: Arc<[u8]>,
    script: String,
}

impl BuildCopy {
    pub(super) fn of_this_command() -> Result<Self> {
        let files = [
            ("bin/nvfio", Some(std::env::current_exe()?)),
            ("lib/libnvfio.so", Some(programs::engine(None)?)),
            (BUNDLED_FIO, programs::bundled_fio()),
        ];
        // The shell runs a trap only once its command has ended, and so has put the drives back.
        let mut script = String::from(
            "d=$(mktemp -d) || exit\ntrap 'rm -rf \"$d\"' EXIT\ntrap exit HUP INT TERM PIPE\n",
        );
        let mut bytes = Vec::new();
        for (name, path) in files.iter().filter_map(|(name, path)| Some((name, path.as_ref()?))) {
            let file = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            let (len, folder) = (file.len(), Path::new(name).parent().unwrap_or(path).display());
            script += &format!(
                "mkdir -p \"$d/{folder}\" && head -c {len} >\"$d/{name}\" && chmod +x \"$d/{name}\" || exit\n"
            );
            bytes.extend(file);
        }
        Ok(Self { bytes: bytes.into(), script: script + START })
    }

    /// The host's command.
    pub(super) fn command(&self, before_nvfio: &[String]) -> Vec<String> {
        [&["sh".into(), "-c".into(), self.script.clone(), "sh".into()], before_nvfio].concat()
    }
}

/// Whether `ssh`, which runs `nvfio --version` on a host, shows that it lacks this `version`.
/// One that cannot be reached does not, so that nothing is sent to it.
pub(super) fn lacks(version: &str, mut ssh: Command, interrupt: &Interrupt) -> bool {
    const SSH_FAILED: i32 = 255;
    ssh.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let Ok(mut ssh) = ssh.spawn() else { return false };
    wait_until(LONGEST_SILENCE, || interrupt.happened() || !matches!(ssh.try_wait(), Ok(None)));
    let status = ssh.kill().and_then(|()| ssh.wait()).ok().and_then(|status| status.code());
    if status.is_none_or(|status| status == SSH_FAILED) {
        return false;
    }
    let mut answer = Vec::new();
    let _ = ssh.stdout.map(|output| output.take(1 << 16).read_to_end(&mut answer));
    // Two builds of changed sources may differ under one name.
    version.contains("dirty") || !String::from_utf8_lossy(&answer).trim_end().ends_with(version)
}
