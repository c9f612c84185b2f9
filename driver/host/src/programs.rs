//! Finding fio and the plugin.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::system::is_older_than;

const PLUGIN: &str = "libnvfio.so";
/// From the prefix.
pub const BUNDLED_FIO: &str = "libexec/nvfio/fio";

/// The plugin: the one named, or the one beside the command, or the one installed with it.
pub fn engine(named: Option<&Path>) -> Result<PathBuf> {
    if let Some(path) = named {
        ensure!(path.is_file(), "--engine {}: no such file", path.display());
        return Ok(path.canonicalize()?);
    }
    let command = std::env::current_exe()?;
    let folder = command.parent().context("the command has no folder")?;
    let places = [folder.join(PLUGIN), folder.with_file_name("lib").join(PLUGIN)];
    places.iter().find(|path| path.is_file()).cloned().with_context(|| {
        let [beside, installed] = places.each_ref().map(|path| path.display());
        format!("the plugin is at neither {beside} nor {installed}. Run scripts/build")
    })
}

/// The fio that came with this command in an archive or a package.
pub fn bundled_fio() -> Option<PathBuf> {
    let command = std::env::current_exe().ok()?;
    Some(command.parent()?.with_file_name(BUNDLED_FIO)).filter(|path| path.is_file())
}

/// The fio to run: `$FIO`, or the one that came with nvfio, or the one on PATH.
pub struct Fio {
    pub path: PathBuf,
    /// Such as `fio-3.33`.
    pub version: String,
}

impl Fio {
    pub fn find() -> Result<Self> {
        let named = std::env::var_os("FIO").filter(|name| !name.is_empty()).map(PathBuf::from);
        let name = named.or_else(bundled_fio).unwrap_or("fio".into());
        let path = which::which(&name).ok().with_context(|| {
            format!("cannot find {}. Install fio, or set FIO to its path", name.display())
        })?;
        let output = Command::new(&path).arg("--version").stdin(Stdio::null()).output();
        let output = output.with_context(|| format!("cannot run {}", path.display()))?;
        let version = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        ensure!(
            version.starts_with("fio-"),
            "{} is not the Flexible I/O Tester. Set FIO to its path",
            path.display()
        );
        Ok(Self { path, version })
    }

    pub fn is_older_than(&self, release: [u32; 2]) -> bool {
        is_older_than(&self.version, release)
    }

    pub fn has_libaio(&self) -> bool {
        let engines = Command::new(&self.path).arg("--enghelp").stdin(Stdio::null()).output();
        engines.is_ok_and(|it| {
            String::from_utf8_lossy(&it.stdout).lines().any(|it| it.trim() == "libaio")
        })
    }

    /// Proves that this fio and the plugin match, by one read from the simulator.
    pub fn try_engine(&self, engine: &Path) -> Result<()> {
        let mut ioengine = std::ffi::OsString::from("--ioengine=");
        ioengine.push(engine);
        let output = Command::new(&self.path)
            .args(["--name=trial", "--output-format=terse"])
            .arg(ioengine)
            .args(["--filename=sim", "--size=4k"])
            .stdin(Stdio::null())
            .output()?;
        ensure!(
            output.status.success(),
            "{} cannot use {}: {}",
            self.version,
            engine.display(),
            String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or("it crashed")
        );
        Ok(())
    }
}
