//! What `run.json` holds of a study: the choices that it has made. Its findings are not kept, but
//! worked out from the runs.

use serde::{Deserialize, Serialize};

use super::mapping::MappingTimes;
use super::question::Question;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct StudyRecord {
    /// The work is a job or a span of the user's, and the advice is for that.
    #[serde(default)]
    pub has_own_job: bool,
    /// Of each run after the first few, in milliseconds.
    pub runtime_ms: Option<u64>,
    pub saturation: Option<Saturation>,
    pub peak: Option<Peak>,
    pub contrasts: Vec<Contrast>,
    /// It is to time map and unmap calls, and these are its results so far.
    #[serde(default)]
    pub times_mappings: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mappings: Vec<MappingTimes>,
    /// Only studies before version 3 have these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reaches: Vec<Reach>,
    /// The `--write-limit` that ended it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reached_write_limit: Option<u64>,
}

/// Where more depth stopped paying.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Saturation {
    /// The least depth that came near the highest rate, and the cell that showed it.
    pub depth: u32,
    pub cell: usize,
    /// The most that ran.
    pub deepest: u32,
}

/// The highest rate that batches and threads came to.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Peak {
    pub cell: usize,
    /// No CPU was left for more threads, which might have gained more.
    pub lacks_cpus: bool,
}

/// A cell and the one that it is compared with, as indices into the run's cells.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct CellPair {
    pub cell: usize,
    pub base: usize,
}

/// A comparison that the answer rests on.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Contrast {
    pub question: Question,
    #[serde(flatten)]
    pub pair: CellPair,
}

/// The search for the span at which one page size outgrows the IOTLB.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Reach {
    pub page_size: u64,
    /// The largest span that seemed to fit, and the smallest that did not.
    pub fits: Option<CellPair>,
    pub outgrows: Option<CellPair>,
    /// What is being measured. Without it the search is over.
    pub trying: Option<CellPair>,
}

impl StudyRecord {
    /// Every cell that it refers to.
    pub(super) fn cells(&self) -> impl Iterator<Item = usize> {
        let tried = self.reaches.iter().flat_map(|it| [it.fits, it.outgrows, it.trying]).flatten();
        let pairs = self.contrasts.iter().map(|contrast| contrast.pair).chain(tried);
        pairs
            .flat_map(|pair| [pair.cell, pair.base])
            .chain(self.saturation.map(|it| it.cell))
            .chain(self.peak.map(|it| it.cell))
    }
}
