//! Reads that returned no data, which a drive answers without its media.

use std::fmt;

use nvfio_interface::EngineStatistics;

use crate::format::folder::Results;
use crate::format::run::Origin;

/// Of the reads whose data the engine looked at.
#[derive(Clone, Copy, Default)]
pub(crate) struct BlankReads {
    blank: u64,
    sampled: u64,
}

impl BlankReads {
    pub(super) fn of<'a>(lines: impl Iterator<Item = &'a EngineStatistics>) -> Self {
        lines.fold(Self::default(), |sum, line| Self {
            blank: sum.blank.saturating_add(line.blank_reads),
            sampled: sum.sampled.saturating_add(line.sampled_reads),
        })
    }

    pub(crate) fn share(self) -> Option<f64> {
        (self.sampled > 0).then(|| self.blank as f64 / self.sampled as f64)
    }
}

impl fmt::Display for BlankReads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of the {} that were sampled returned no data", self.blank, self.sampled)
    }
}

impl Results {
    /// Those of all cells, if any was blank.
    pub(crate) fn blank_reads(&self) -> Option<BlankReads> {
        // The simulator forgets with each fio what another has written.
        let is_simulated = self.run.platform.origin() == Origin::Simulated;
        let repeats = self.repeats.iter().flatten().filter(|repeat| {
            !is_simulated || repeat.unwritten_readers.iter().flatten().next().is_some()
        });
        let lines = repeats.flat_map(|it| (0..it.fio.jobs.len()).flat_map(|job| it.threads(job)));
        Some(BlankReads::of(lines)).filter(|reads| reads.blank > 0)
    }
}
