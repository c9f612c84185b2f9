//! Reading files that may be anything, and writing files that are whole or absent.

use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use anyhow::{Context, Result, ensure};

const MAX_FILE_MIB: u64 = 32;

fn check_size(bytes: u64) -> Result<()> {
    ensure!(bytes <= MAX_FILE_MIB << 20, "it is larger than the limit of {MAX_FILE_MIB} MiB");
    Ok(())
}

/// Reads a plain file of bounded size. fio passes on names in any encoding, so bad UTF-8 is let in.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let read = || {
        // Checked before opening, which would wait on a pipe.
        let metadata = fs::metadata(path)?;
        ensure!(metadata.is_file(), "it is not a plain file");
        check_size(metadata.len())?;
        let mut bytes = Vec::new();
        File::open(path)?.take(metadata.len()).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Writes a file that [`read_text`] will take.
pub(crate) fn write_record(path: &Path, text: &str) -> Result<()> {
    check_size(text.len() as u64).with_context(|| format!("cannot write {}", path.display()))?;
    write_whole(path, text.as_bytes())
}

/// Replaces `path` in one step, so that a kill or a power cut leaves the old file or the new.
pub fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || -> Result<()> {
        let folder = path.parent().context("it has no folder")?;
        let readable = Permissions::from_mode(0o666);
        let mut file = tempfile::Builder::new().permissions(readable).tempfile_in(folder)?;
        give_to_caller(file.as_file());
        file.as_file_mut().write_all(bytes)?;
        file.as_file().sync_data()?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Makes a folder, and those above it that are missing.
pub fn create_folder(path: &Path) -> Result<()> {
    let mut missing: Vec<_> = path.ancestors().take_while(|it| !it.is_dir()).collect();
    missing.retain(|folder| !folder.as_os_str().is_empty());
    let create = |folder: &Path| -> Result<()> {
        match fs::create_dir(folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && folder.is_dir() => {
                return Ok(());
            }
            created => created?,
        }
        // Whoever can write beside it could have put a link in its place by now.
        let (opened, named) =
            (File::open(folder.join("."))?, folder.components().as_path().symlink_metadata()?);
        let identity = |it: fs::Metadata| (it.dev(), it.ino());
        ensure!(identity(opened.metadata()?) == identity(named), "it was replaced at once");
        give_to_caller(&opened);
        Ok(())
    };
    missing
        .into_iter()
        .rev()
        .try_for_each(create)
        .with_context(|| format!("cannot create {}", path.display()))
}

/// Makes one of a result folder's own folders. A link in its place would lead the files elsewhere.
pub(crate) fn create_inner_folder(path: &Path) -> Result<()> {
    ensure!(!path.is_symlink(), "{} is a link. Remove it, or choose another --out", path.display());
    create_folder(path)
}

/// Under sudo, gives what has just been created to the user who called it. By its descriptor, so
/// that no link can lead this to anything else.
fn give_to_caller(created: &File) {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    // Only root may, and only on a file system that has owners.
    let _ = id("SUDO_UID").map(|user| fchown(created, Some(user), id("SUDO_GID")));
}
