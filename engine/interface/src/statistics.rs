//! The `nvfio_stats` file, whose lines result folders keep too.
//!
//! So a field is never renamed, dropped or given a new meaning, and any may be missing.

use serde::{Deserialize, Serialize, Serializer};

/// One line: a job on one of its files.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
#[allow(missing_docs, reason = "docs/engine.md describes each")]
pub struct EngineStatistics {
    pub version: String,
    pub job: String,
    pub job_number: u32,
    pub device: String,
    pub nsid: u32,
    pub emulated: bool,
    pub model: String,
    pub serial: String,
    pub firmware: String,
    pub block_size: u64,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub format: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone_size: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub features: Vec<String>,
    pub mode: String,
    pub lent: bool,
    pub page_size: u64,
    pub span: u64,
    pub stride: u64,
    pub policy: String,
    pub sidecore: Option<usize>,
    pub queue_size: usize,
    pub shadow_doorbells: bool,
    pub ios: u64,
    pub commands: u64,
    pub retries: u64,
    pub doorbells: u64,
    pub host_memory_bytes: u64,
    // From the last job to leave a drive.
    pub celsius: Option<i32>,
    pub drive_warnings: Vec<String>,
    pub write_cache: Option<bool>,
    pub power_state: Option<u8>,
    pub apst: Option<bool>,
    // From here on per job, and the same on each of its lines, but for `reset_ns`.
    pub maps: u64,
    pub unmaps: u64,
    pub map_ns: u64,
    pub unmap_ns: u64,
    pub evictions: u64,
    pub reuse_rate: Option<Real>,
    pub exposure_max_ns: Option<Real>,
    pub exposure_mean_ns: Option<Real>,
    pub peak_pinned_bytes: u64,
    /// Milliseconds and bytes.
    pub pinned_timeline: Vec<(Real, Real)>,
    pub startup_ns: u64,
    pub reset_ns: u64,
    pub pin_ns: u64,
    pub sampled_reads: u64,
    pub blank_reads: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interrupts: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traffic: Option<Traffic>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub polling: Option<Polling>,
    /// What a later engine has added, kept as it came.
    #[serde(flatten)]
    pub rest: serde_json::Map<String, serde_json::Value>,
}

/// How long a job polled for completions that had not come.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
#[allow(missing_docs, reason = "docs/engine.md describes each")]
pub struct Polling {
    pub total_ns: u64,
    pub period_ns: u64,
}

/// What a job handed to its drives, counted and timed without fio.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
#[allow(missing_docs, reason = "docs/engine.md describes each")]
pub struct Traffic {
    pub read: Transfers,
    pub write: Transfers,
    pub trim: Transfers,
    pub flushes: u64,
    pub longest_gap_ns: u64,
}

/// A job's I/O in one direction. Times count from the job's start.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
#[allow(missing_docs, reason = "docs/engine.md describes each")]
pub struct Transfers {
    pub ios: u64,
    pub bytes: u64,
    pub first_ns: u64,
    pub last_ns: u64,
}

/// A number that is read with or without a fraction, and written without one if it is whole.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
pub struct Real(pub f64);

impl Serialize for Real {
    #[expect(clippy::cast_possible_truncation, reason = "the comparison finds any loss")]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 as i64 {
            whole if whole as f64 == self.0 => serializer.serialize_i64(whole),
            _ => serializer.serialize_f64(self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_stays_text_and_any_number_or_new_field_is_kept() {
        let text =
            r#"{"job":"a\"b\\c\n\u0001é</script>","reuse_rate":0.5,"exposure_max_ns":7.0,"new":1}"#;
        let line: EngineStatistics = serde_json::from_str(text).unwrap();
        assert_eq!(line.job, "a\"b\\c\n\u{1}é</script>");
        let again = serde_json::to_string(&line).unwrap();
        assert!(
            again.contains(r#""reuse_rate":0.5,"exposure_max_ns":7,"#)
                && again.ends_with(r#""new":1}"#)
        );
        assert_eq!(serde_json::from_str::<EngineStatistics>(&again).unwrap(), line);
    }
}
