//! What the engine says of a job's memory, gathered over the repeats.

use nvfio_interface::EngineStatistics;

use super::witness::JobRun;
use crate::statistics::Sample;

/// A plain number is the mean over the repeats.
pub(crate) struct MappingFigures {
    /// Of one thread.
    pub(crate) span: u64,
    /// That the buffers of all threads lie on.
    pub(crate) pages: u64,
    pub(crate) calls_per_io: f64,
    /// In some repeat, the buffers in use did not all fit what the policy may keep.
    pub(crate) has_evicted: bool,
    pub(crate) reuse_rate: Option<f64>,
    /// `None` where buffers stay open for the whole run.
    pub(crate) exposure_max_ns: Option<Sample>,
    pub(crate) exposure_mean_ns: Option<Sample>,
    /// Summed over threads.
    pub(crate) peak_pinned_bytes: Sample,
    pub(crate) startup_ns: f64,
    /// Milliseconds and bytes, of one thread.
    pub(crate) pinned_timeline: Vec<(f64, f64)>,
}

impl MappingFigures {
    /// In any repeat.
    pub(crate) fn longest_exposure_ns(&self) -> Option<f64> {
        self.exposure_max_ns.as_ref().map(Sample::most)
    }

    pub(crate) fn mean_exposure_ns(&self) -> Option<f64> {
        self.exposure_mean_ns.as_ref().map(Sample::mean)
    }

    /// `repeats` has, for each repeat, the runs of the row's jobs. `None` under the kernel's engines.
    pub(super) fn of(repeats: &[Vec<JobRun>], typical: &[JobRun]) -> Option<Self> {
        type Figure = fn(&EngineStatistics) -> Option<f64>;
        let values = |runs: &[JobRun], figure: Figure| -> Option<Sample> {
            threads(runs).into_iter().map(figure).collect()
        };
        let total = |runs: &[JobRun], figure: Figure| -> Option<f64> {
            threads(runs).into_iter().map(figure).sum()
        };
        let over_repeats = |figure: &dyn Fn(&[JobRun]) -> Option<f64>| {
            repeats.iter().map(|runs| figure(runs)).collect::<Option<Sample>>()
        };
        let mean = |figure| over_repeats(&|runs| Some(values(runs, figure)?.mean()));
        let calls_per_io = |runs: &[JobRun]| {
            // The engine's own count of I/Os, since its calls take in fio's ramp_time too.
            let threads = threads(runs);
            let ours =
                |line: &&EngineStatistics| threads.iter().any(|t| t.job_number == line.job_number);
            let lines = runs.first()?.repeat.engine.iter().filter(ours);
            let ios = lines.map(|line| line.ios as f64).sum::<f64>();
            Some(total(runs, |line| Some(line.maps as f64 + line.unmaps as f64))? / ios.max(1.0))
        };
        let pinned = |runs: &[JobRun]| total(runs, |line| Some(line.peak_pinned_bytes as f64));
        let longest_exposure = |runs: &[JobRun]| {
            let lines = threads(runs).into_iter();
            lines.filter_map(|line| Some(line.exposure_max_ns?.0)).reduce(f64::max)
        };
        let first = *threads(typical).first()?;
        Some(Self {
            span: first.span,
            pages: threads(typical).into_iter().map(pages).fold(0, u64::saturating_add),
            calls_per_io: over_repeats(&calls_per_io)?.mean(),
            has_evicted: repeats
                .iter()
                .flat_map(|runs| threads(runs))
                .any(|line| line.evictions > 0),
            reuse_rate: mean(|line| Some(line.reuse_rate?.0)).map(|rates| rates.mean()),
            exposure_max_ns: over_repeats(&longest_exposure),
            exposure_mean_ns: mean(|line| Some(line.exposure_mean_ns?.0)),
            peak_pinned_bytes: over_repeats(&pinned)?,
            startup_ns: mean(|line| Some(line.startup_ns as f64))?.mean(),
            pinned_timeline: first
                .pinned_timeline
                .iter()
                .map(|(ms, bytes)| (ms.0, bytes.0))
                .collect(),
        })
    }
}

fn pages(line: &EngineStatistics) -> u64 {
    line.span.div_ceil(line.page_size.max(1))
}

/// One line of the engine's statistics for each of the jobs' threads.
pub(super) fn threads<'a>(runs: &[JobRun<'a>]) -> Vec<&'a EngineStatistics> {
    runs.iter().flat_map(|run| run.repeat.threads(run.index)).collect()
}
