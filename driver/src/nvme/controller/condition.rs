//! The drive's health, and the settings of its own that its figures depend on.

use nvfio_util::lock;

use super::Controller;
use crate::nvme::Error;
use crate::spec::PAGE;
use crate::spec::command::{Command, feature};

/// A drive's state after some I/O. What it would not tell is `None`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct DriveCondition {
    /// Its temperature.
    pub celsius: Option<i32>,
    /// What casts doubt on the I/O since the last look: see [`Health::warnings_since`](crate::Health::warnings_since).
    pub warnings: Vec<String>,
    /// Whether a volatile write cache is on.
    pub write_cache: Option<bool>,
    /// Its power state, of which 0 is the fastest.
    pub power_state: Option<u8>,
    /// Whether it changes to lower power states by itself when idle (APST).
    pub autonomous_power_states: Option<bool>,
}

impl Controller {
    /// Its condition, against that at the last call or at the attachment. `None` while it has a
    /// queue open, since some drives hold up I/O while they answer.
    pub fn condition(&self) -> Result<Option<DriveCondition>, Error> {
        let state = &self.state;
        let mut before = lock(&state.health);
        if self.has_io_queues() {
            return Ok(None);
        }
        let now = state.read_health()?;
        let warnings = now.zip(std::mem::replace(&mut *before, now));
        let data = &self.info.data;
        // A drive logs a question about a feature that it lacks as an error.
        let read = |feature, is_there: bool| -> Result<_, Error> {
            if !is_there {
                return Ok(None);
            }
            let value =
                state.command_on(&mut [0; PAGE], |page| Command::get_feature(feature, page))?;
            Ok(value.ok().map(|value| value.to_le_bytes()[0]))
        };
        Ok(Some(DriveCondition {
            celsius: now.and_then(|health| health.celsius()),
            warnings: warnings.map(|(now, before)| now.warnings_since(&before)).unwrap_or_default(),
            write_cache: read(feature::VOLATILE_WRITE_CACHE, data.has_write_cache)?
                .map(|value| value & 1 != 0),
            power_state: read(feature::POWER_MANAGEMENT, true)?.map(|value| value & 0x1f),
            autonomous_power_states: read(
                feature::AUTONOMOUS_POWER_STATES,
                data.has_autonomous_power_states,
            )?
            .map(|value| value & 1 != 0),
        }))
    }
}
