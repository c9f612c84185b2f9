//! The guest's first filesystem: busybox, modules, `init`, and what `init` is to run.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{BufWriter, Cursor, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use cpio::NewcBuilder;

use crate::kernel::Kernel;
use crate::{Accelerator, AssignedDrive, Guest, kvm};

const INIT: &[u8] = include_bytes!("../init");
const FOLDER: u32 = 0o040_755;
const PROGRAM: u32 = 0o100_755;

pub(crate) fn write(
    file: &File,
    guest: &Guest,
    kernel: &Kernel,
    accelerator: Accelerator,
    shares: &[PathBuf],
    command: &[OsString],
) -> Result<()> {
    let working_folder = std::env::current_dir().context("the current folder is gone")?;
    let entries = [
        ("bin", FOLDER, Vec::new()),
        ("bin/busybox", PROGRAM, static_busybox(guest.root.as_deref())?),
        ("init", PROGRAM, INIT.to_vec()),
        ("settings", PROGRAM, settings(guest, kernel, accelerator, shares, &working_folder)?),
        ("command", PROGRAM, command_script(command, &working_folder)?),
        ("modules", FOLDER, Vec::new()),
    ];
    let mut entries = Vec::from(entries.map(|(name, mode, data)| (name.to_owned(), mode, data)));
    for (index, module) in kernel.boot_modules()?.iter().enumerate() {
        let name = module.file_name().unwrap_or_default().to_string_lossy().replace('-', "_");
        let name = name.trim_end_matches(".xz");
        entries.push((format!("modules/{index:03}-{name}"), PROGRAM, uncompressed(module)?));
    }
    let entries = entries
        .into_iter()
        .map(|(name, mode, content)| (NewcBuilder::new(&name).mode(mode), Cursor::new(content)));
    Ok(cpio::write_cpio(entries, BufWriter::new(file))?.flush()?)
}

/// The host does this several times faster than an emulated CPU.
fn uncompressed(module: &Path) -> Result<Vec<u8>> {
    let mut xz = Command::new("xz");
    xz.args(["--decompress", "--force", "--stdout"]).arg(module).stderr(Stdio::inherit());
    let output = xz.output().context("cannot run xz (on Debian: sudo apt-get install xz-utils)")?;
    ensure!(output.status.success(), "cannot read {}", module.display());
    Ok(output.stdout)
}

fn static_busybox(root: Option<&Path>) -> Result<Vec<u8>> {
    const NEED: &str =
        "the guest needs a static busybox (on Debian: sudo apt-get install busybox-static)";
    if let Some(path) = root.map(|root| root.join("bin/busybox")) {
        return fs::read(&path).with_context(|| format!("{}: {NEED}", path.display()));
    }
    let path = which::which("busybox").context(NEED)?;
    // Under this variable the dynamic loader lists a program's libraries and runs nothing.
    let probe = Command::new(&path).arg("true").env("LD_TRACE_LOADED_OBJECTS", "1").output()?;
    ensure!(probe.stdout.is_empty(), "{NEED}, and {} is linked dynamically", path.display());
    Ok(fs::read(path)?)
}

fn settings(
    guest: &Guest,
    kernel: &Kernel,
    accelerator: Accelerator,
    shares: &[PathBuf],
    working_folder: &Path,
) -> Result<Vec<u8>> {
    let nvfio = std::env::current_exe()?;
    let assigned = guest.assigned.iter().map(|drive| match drive {
        AssignedDrive::Vfio { namespaces, .. } => *namespaces,
        AssignedDrive::Lent(_) => 0,
    });
    let namespaces: usize =
        guest.drives.iter().map(|drive| usize::from(drive.namespaces)).chain(assigned).sum();
    let mut script =
        format!("accelerator={}\nnamespaces={namespaces}\n", accelerator.name()).into();
    line(&mut script, "working_folder=", [working_folder])?;
    line(&mut script, "nvfio_folder=", nvfio.parent())?;
    line(&mut script, "modules=", &kernel.modules)?;
    line(&mut script, "own_root=", guest.root.as_ref().map(|_| "yes"))?;
    line(&mut script, "udev=", guest.udev.then_some("yes"))?;
    line(&mut script, "linked=", guest.link.as_ref().map(|_| "yes"))?;
    line(&mut script, "set -- ", shares)?;
    Ok(script)
}

/// Runs `command` in the caller's folder and environment, under the host's /bin/sh.
fn command_script(command: &[OsString], working_folder: &Path) -> Result<Vec<u8>> {
    let mut script = Vec::new();
    // That one is about this machine's KVM, and not the guest's own.
    for (name, value) in std::env::vars_os().filter(|(name, _)| name != kvm::BAN) {
        if let Some(name) = name.to_str().filter(|name| is_shell_name(name)) {
            line(&mut script, &format!("command export {name}="), [value])?;
        }
    }
    script.extend(b"export PATH=\"$PATH:/usr/sbin:/sbin\"\n");
    line(&mut script, "set -e; cd ", [working_folder])?;
    line(&mut script, "exec ", command)?;
    Ok(script)
}

fn is_shell_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

/// Appends `start`, then `words` quoted for the shell.
fn line(
    script: &mut Vec<u8>,
    start: &str,
    words: impl IntoIterator<Item = impl AsRef<OsStr>>,
) -> Result<()> {
    let words: Vec<_> = words.into_iter().collect();
    script.extend(start.as_bytes());
    script.extend(shlex::bytes::try_join(words.iter().map(|word| word.as_ref().as_bytes()))?);
    script.push(b'\n');
    Ok(())
}
