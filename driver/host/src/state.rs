//! What `nvfio release` needs after a kill, written before each change.
//!
//! It lives under /run, where only root can write, and goes at a reboot as the changes do.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nvfio_util::names_in;
use serde::Serialize;
use serde::de::DeserializeOwned;

const FOLDER: &str = "/run/nvfio";

/// One record, by its name.
pub(crate) struct StateFile(String);

impl StateFile {
    pub(crate) fn new(kind: &str, key: impl std::fmt::Display) -> Self {
        Self(format!("{kind}-{key}"))
    }

    /// The keys of all records of a kind.
    pub(crate) fn keys(kind: &str) -> Vec<String> {
        let key = |name: &String| {
            Some(name.strip_prefix(kind)?.strip_prefix('-')?.strip_suffix(".json")?.to_owned())
        };
        names_in(FOLDER).iter().filter_map(key).collect()
    }

    fn path(&self, extension: &str) -> PathBuf {
        Path::new(FOLDER).join(format!("{}.{extension}", self.0))
    }

    pub(crate) fn load<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let path = self.path("json");
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        check_folder()?;
        let damaged = || format!("{} is damaged. Delete it, and run this again", path.display());
        serde_json::from_slice(&bytes).with_context(damaged)
    }

    /// Replaces the record in one step. Anyone may read it, as they may the sysfs that it mirrors.
    pub(crate) fn store(&self, record: &impl Serialize) -> Result<()> {
        make_folder()?;
        let draft = self.path("draft");
        fs::write(&draft, serde_json::to_vec_pretty(record)?)
            .and_then(|()| fs::set_permissions(&draft, Permissions::from_mode(0o644)))
            .and_then(|()| fs::rename(&draft, self.path("json")))
            .with_context(|| format!("cannot save the state in {FOLDER}"))
    }

    pub(crate) fn clear(&self) -> Result<()> {
        remove_if_present(&self.path("json"))
    }

    /// A file to lock while the record is in use. Only root can open it, so only root can hold it.
    pub(crate) fn lock_file(&self) -> Result<File> {
        make_folder()?;
        let path = self.path("lock");
        let file = File::options().create(true).append(true).mode(0o600).open(&path);
        file.with_context(|| format!("cannot open {}", path.display()))
    }

    /// Waits for the lock. For records that nobody holds for long.
    pub(crate) fn lock(&self) -> Result<File> {
        let file = self.lock_file()?;
        file.lock()?;
        Ok(file)
    }
}

pub(crate) fn remove_if_present(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}

fn make_folder() -> Result<()> {
    let failed = || format!("cannot create {FOLDER}");
    DirBuilder::new().recursive(true).mode(0o755).create(FOLDER).with_context(failed)?;
    check_folder()?;
    // In spite of the umask.
    fs::set_permissions(FOLDER, Permissions::from_mode(0o755)).with_context(failed)
}

fn check_folder() -> Result<()> {
    let folder = fs::symlink_metadata(FOLDER)?;
    ensure!(
        folder.is_dir() && folder.uid() == 0 && folder.mode() & 0o022 == 0,
        "{FOLDER} is not a folder that only root can write, so it cannot be trusted. Remove it"
    );
    Ok(())
}
