//! The guest's parts, which are fetched once and kept.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nvfio_host::process::{signal_when_orphaned, stop_signal};

/// An installed command has no checkout, so it carries the scripts.
const SCRIPTS: [(&str, &str); 3] = [
    ("lib/fetch-guest-part", include_str!("../../../lib/fetch-guest-part")),
    ("lib/apt.sh", include_str!("../../../lib/apt.sh")),
    ("build-iommufd", include_str!("../../../build-iommufd")),
];

pub(crate) fn folder() -> Result<PathBuf> {
    let base = std::env::var_os("XDG_CACHE_HOME").filter(|base| !base.is_empty());
    let base = base.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cache")));
    Ok(base.context("there is no folder for the cache. Set HOME or XDG_CACHE_HOME")?.join("nvfio"))
}

/// The folder of a part that `fetch-guest-part` knows, and makes on first use.
pub(crate) fn fetch(part: &str) -> Result<PathBuf> {
    let scripts = tempfile::tempdir().context("cannot make a temporary folder. Check TMPDIR")?;
    fs::create_dir(scripts.path().join("lib"))?;
    SCRIPTS.iter().try_for_each(|(name, text)| fs::write(scripts.path().join(name), text))?;
    let mut fetch = Command::new("bash");
    fetch.arg(scripts.path().join(SCRIPTS[0].0)).arg(folder()?).arg(part);
    signal_when_orphaned(&mut fetch, stop_signal());
    let output = fetch.stderr(Stdio::inherit()).output().context("cannot run bash")?;
    ensure!(output.status.success(), "there is no {part} for the guest");
    Ok(OsString::from_vec(output.stdout.trim_ascii_end().to_vec()).into())
}
