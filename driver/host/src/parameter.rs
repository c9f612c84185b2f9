//! Changing a parameter of a kernel module for a while.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nvfio_util::{attribute, tell};
use serde::{Deserialize, Serialize};

use crate::state::StateFile;
use crate::system::set_attribute;

const KIND: &str = "parameter";
pub(crate) const POLL_QUEUES: &str = "/sys/module/nvme/parameters/poll_queues";
/// How many mappings legacy VFIO allows in a container that is opened from now on.
pub const MAPPING_LIMIT: &str = "/sys/module/vfio_iommu_type1/parameters/dma_entry_limit";

#[derive(Deserialize, Serialize)]
struct SavedParameter {
    path: PathBuf,
    value: u64,
}

/// A changed parameter. It goes back when this is dropped; after a kill, at `nvfio release`.
pub struct ChangedParameter(String);

impl ChangedParameter {
    /// `None` if the parameter is that high already.
    pub fn raised(path: &str, least: u64) -> Result<Option<Self>> {
        Self::by(path, |value| value.max(least))
    }

    /// `None` if `change` leaves the parameter as it is.
    pub(crate) fn by(path: &str, change: impl Fn(u64) -> u64) -> Result<Option<Self>> {
        let path = Path::new(path);
        let value = attribute(path).with_context(|| format!("cannot read {}", path.display()))?;
        if change(value) == value {
            return Ok(None);
        }
        let key = path.file_name().unwrap_or_default().display().to_string();
        let state_file = StateFile::new(KIND, &key);
        if state_file.load::<SavedParameter>()?.is_none() {
            state_file.store(&SavedParameter { path: path.into(), value })?;
        }
        let changed = Self(key);
        set_attribute(path, change(value)).map(|()| Some(changed))
    }
}

impl Drop for ChangedParameter {
    fn drop(&mut self) {
        if let Err(error) = restore(&self.0) {
            tell(format_args!("nvfio: {error:#}\nnvfio: put it back with: sudo nvfio release"));
        }
    }
}

fn restore(key: &str) -> Result<Option<String>> {
    let state_file = StateFile::new(KIND, key);
    let Some(SavedParameter { path, value }) = state_file.load()? else { return Ok(None) };
    set_attribute(&path, value)?;
    state_file.clear()?;
    Ok(Some(format!("{} is back at {value}", path.display())))
}

/// Puts back what killed commands had changed. Says what it did.
pub(crate) fn restore_abandoned() -> Result<Vec<String>> {
    StateFile::keys(KIND).iter().filter_map(|key| restore(key).transpose()).collect()
}
