//! What `run.json` holds of the timed map and unmap calls.

use serde::{Deserialize, Serialize};

use super::cell::{Mode, Problem};

/// A kind of call on a kind of memory. `answer.json` has its fields as they are.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct MappingCase {
    pub mode: Mode,
    /// The call is `IOMMU_IOAS_MAP_FILE`.
    pub by_file: bool,
    pub pages: PageSupply,
    /// Otherwise the call faults the memory in.
    pub faulted_in: bool,
    /// The calls are those of `strict`, while the drive reads. Otherwise the drive is stopped.
    #[serde(default)]
    pub during_io: bool,
    /// How many make calls at once, and in how many address spaces.
    pub threads: usize,
    pub address_spaces: usize,
}

impl MappingCase {
    /// One thread under `strict`, on ordinary pages.
    pub fn during_io(mode: Mode) -> Self {
        let (pages, by_file, faulted_in) = (PageSupply::Ordinary, false, true);
        Self { mode, by_file, pages, faulted_in, during_io: true, threads: 1, address_spaces: 1 }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PageSupply {
    Ordinary,
    Transparent,
    Reserved,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct MappingTimes {
    #[serde(flatten)]
    pub case: MappingCase,
    /// In bytes.
    pub page_size: u64,
    /// By rising size.
    pub points: Vec<MappingPoint>,
    pub problem: Option<Problem>,
}

/// The typical times of mapping this much, and of unmapping it.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct MappingPoint {
    pub bytes: u64,
    pub map_ns: f64,
    pub unmap_ns: f64,
}
