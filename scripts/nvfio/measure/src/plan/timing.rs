//! Gives a job another runtime, such that the same sections run together as before.

use std::time::Duration;

use anyhow::{Result, bail};

use crate::job::{ResolvedJob, succession};

/// How long the jobs run.
#[derive(Clone, Copy, Default)]
pub struct RunLength {
    pub quick: bool,
    /// Every job runs for the same number of instructions.
    pub counted: bool,
    /// Every job runs for the same short time, as a study has it.
    pub studied: bool,
}

/// How a section stands to one that starts later, and does not wait for it.
#[derive(Clone, Copy, PartialEq)]
enum Meeting {
    Overlaps,
    EndsFirst,
    /// It has no time limit, and the other starts this much later.
    Unknown(Duration),
}

/// When a section starts and, if it has a time limit, ends.
struct Period {
    start: Duration,
    end: Option<Duration>,
}

/// Gives each section its own of `runtimes`, if it has one. Delays change in proportion, and a brief
/// run has no ramp, nor any delay that it can do without.
pub(super) fn shorten(
    job: &mut ResolvedJob,
    runtimes: &[Option<Duration>],
    length: RunLength,
) -> Result<()> {
    let (original, mut longest) = (job.clone(), [Duration::ZERO; 2]);
    let starts_at_once = length.counted || length.studied;
    let is_brief = length.quick || starts_at_once;
    for (section, runtime) in job.sections.iter_mut().zip(runtimes) {
        if let Some(runtime) = *runtime {
            longest = [longest[0].max(section.time("runtime")?), runtime];
            section.set("runtime", milliseconds(runtime));
        }
        section.retain(|name| !is_brief || name != "ramp_time");
    }
    let proportion = Some(longest[1].div_duration_f64(longest[0])).filter(|it| it.is_finite());
    let factors = [is_brief.then_some(0.0), proportion, Some(1.0)].into_iter().flatten();
    let mut outcome = Ok(());
    for factor in factors.take(if starts_at_once { 1 } else { usize::MAX }) {
        let scaled = with_delays_scaled(job, factor)?;
        outcome = check_overlaps(&original, &scaled);
        if outcome.is_ok() {
            *job = scaled;
            break;
        }
    }
    outcome
}

/// Fails unless the same sections run together in the `new` job as in the `old` one.
pub(super) fn check_overlaps(old: &ResolvedJob, new: &ResolvedJob) -> Result<()> {
    let Some(pair) = changed_pair(old, new)? else { return Ok(()) };
    let [first, second] = pair.map(|index| &old.sections[index].name);
    bail!(
        "the startdelay of [{second}] decides whether it runs together with [{first}], and that would \
         not hold in a run of another length. Put a stonewall between them, start them together \
         with --set startdelay=0, or leave the job its own runtime"
    );
}

fn milliseconds(time: Duration) -> String {
    format!("{}ms", time.as_millis())
}

fn with_delays_scaled(job: &ResolvedJob, factor: f64) -> Result<ResolvedJob> {
    let mut job = job.clone();
    for section in job.sections.iter_mut().filter(|it| it.is_on("startdelay") && factor != 1.0) {
        let scaled = |time: Duration| {
            Ok(milliseconds(Duration::try_from_secs_f64(time.as_secs_f64() * factor)?))
        };
        let ends =
            section.times("startdelay")?.into_iter().map(scaled).collect::<Result<Vec<_>>>()?;
        section.set("startdelay", ends.join("-"));
        section.retain(|name| factor > 0.0 || name != "startdelay");
    }
    Ok(job)
}

/// The first two sections that meet otherwise in the `new` job, the earlier one first.
fn changed_pair(old: &ResolvedJob, new: &ResolvedJob) -> Result<Option<[usize; 2]>> {
    let (order, before, after) = (succession(&old.sections), periods(old)?, periods(new)?);
    let is_changed = |&[first, second]: &[usize; 2]| {
        let (was, is) = (before[first].meets(&before[second]), after[first].meets(&after[second]));
        let lead = after[second].start.saturating_sub(after[first].start);
        let is_kept = match was {
            Meeting::Unknown(before) => is != Meeting::EndsFirst && lead == before,
            _ => is == was,
        };
        before[first].start < before[second].start && order.overlap(first, second) && !is_kept
    };
    let all = || 0..before.len();
    let pairs = all().flat_map(|first| all().map(move |second| [first, second]));
    let has_delay = |pair: &[usize; 2]| old.sections[pair[1]].is_on("startdelay");
    Ok(pairs.filter(has_delay).find(is_changed))
}

/// fio counts a delay from its own start, and not from the end of what a section waits for.
fn periods(job: &ResolvedJob) -> Result<Vec<Period>> {
    let (order, mut periods) = (succession(&job.sections), Vec::<Period>::new());
    for (index, section) in job.sections.iter().enumerate() {
        let awaited = (0..index).filter(|&earlier| order.precedes(earlier, index));
        let ends = awaited.map(|earlier| periods[earlier].end.unwrap_or(periods[earlier].start));
        let start = ends.fold(section.time("startdelay")?, Duration::max);
        let (ramp, runtime) = (section.time("ramp_time")?, section.time("runtime")?);
        let end = (!runtime.is_zero()).then(|| start.saturating_add(ramp).saturating_add(runtime));
        periods.push(Period { start, end });
    }
    Ok(periods)
}

impl Period {
    fn meets(&self, later: &Self) -> Meeting {
        match self.end {
            Some(end) if end <= later.start => Meeting::EndsFirst,
            None if self.start < later.start => Meeting::Unknown(later.start - self.start),
            _ => Meeting::Overlaps,
        }
    }
}
