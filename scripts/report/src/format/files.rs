//! Reading files that may be anything, and writing files that are whole or absent.

use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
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
pub(crate) fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || -> Result<()> {
        let folder = path.parent().context("it has no folder")?;
        let readable = Permissions::from_mode(0o666);
        let mut file = tempfile::Builder::new().permissions(readable).tempfile_in(folder)?;
        file.write_all(bytes)?;
        file.as_file().sync_data()?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
