//! IOPS over time, from fio's logs.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::cell::JobRecord;
use super::files::read_text;
use super::fio::{Direction, JobFigures};

/// IOPS over time is thinned to this many points, to keep folders small.
const TIMELINE_POINTS: usize = 120;

/// Milliseconds at the end of an interval, and the IOPS within it.
type Log = Vec<(u64, u64)>;

/// IOPS over time of one job and direction, over all of its threads.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Timeline {
    /// An index into the cell's jobs.
    pub(crate) job: usize,
    pub(crate) direction: Direction,
    pub(crate) points: Log,
}

/// The longest time in which no thread of a job completed an I/O.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct Stall {
    pub(crate) job: usize,
    pub(crate) from_ms: u64,
    pub(crate) ms: u64,
}

/// What the names of a job's logs start with.
pub(super) fn log_stem(job: usize) -> String {
    format!("job{job}")
}

/// The timelines and the longest stall of a job. `longest_gap_ns` is the engine's bound on that.
pub(super) fn read(
    scratch: &Path,
    job: usize,
    section: &JobRecord,
    figures: &JobFigures,
    longest_gap_ns: Option<u64>,
) -> Result<(Vec<Timeline>, Option<Stall>)> {
    let interval = figures.option("log_avg_msec").and_then(|time| time.parse().ok());
    let Some(interval) = interval.filter(|&time| {
        time > 0 && !["log_window_value", "log_max_value"].iter().any(|name| figures.is_on(name))
    }) else {
        return Ok((Vec::new(), None));
    };
    let prefix = format!("{}_iops.", log_stem(job));
    let mut threads: BTreeMap<Direction, Vec<Log>> = BTreeMap::new();
    for entry in scratch.read_dir()? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(&prefix) {
            for (direction, points) in parse_log(&read_text(&entry.path())?) {
                threads.entry(direction).or_default().push(points);
            }
        }
    }
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
    let gaps = Gaps { interval, end: figures.milliseconds(section.numjobs) as u64 };
    for (direction, logs) in &mut threads {
        *logs = gaps.resolve(std::mem::take(logs), figures.of(*direction).total_ios);
    }
    // fio logs none of the reads that verify, so they would pass for a stall.
    let silence = longest_silence(threads.values().flatten()).filter(|_| !figures.verifies());
    let stall = silence.and_then(|(from_ms, least)| {
        let ms = match longest_gap_ns.map(|gap| gap / 1_000_000) {
            Some(gap) if gap.saturating_add(interval / 2) < least => return None,
            // The log leaves out up to an interval at either end.
            Some(gap) if gap <= least + 2 * interval => gap,
            _ => least,
        };
        Some(Stall { job, from_ms, ms })
    });
    let timeline = |(direction, logs): (_, Vec<_>)| Timeline { job, direction, points: sum(&logs) };
    Ok((threads.into_iter().map(timeline).collect(), stall))
}

/// How to read the gaps in a job's logs. Times are in milliseconds.
struct Gaps {
    interval: u64,
    end: u64,
}

impl Gaps {
    /// fio logs nothing for an interval without I/O, and one sample for several if its logging
    /// thread was held up. The job's `ios` tell which it was.
    fn resolve(&self, logs: Vec<Log>, ios: u64) -> Vec<Log> {
        let error = |logs: &[Log]| {
            let unlogged = |&(time, iops): &(u64, u64)| {
                self.end.saturating_sub(time).min(self.interval) as f64 * iops as f64 / 1e3
            };
            let logged = logs.iter().map(|log| ios_in(log) + log.last().map_or(0.0, unlogged));
            (logged.sum::<f64>() - ios as f64).abs()
        };
        let stalled: Vec<_> = logs.iter().map(|log| self.with_zeros(log)).collect();
        if error(&stalled) <= error(&logs) { stalled } else { logs }
    }

    fn with_zeros(&self, log: &Log) -> Log {
        let mut filled: Log = Vec::new();
        // No log has a job's last interval, whatever was done in it.
        for (time, iops) in
            log.iter().map(|&(time, iops)| (time, Some(iops))).chain([(self.end, None)])
        {
            let last = filled.last().map_or(0, |sample| sample.0);
            let silence = time.saturating_sub(self.interval).saturating_sub(last);
            let missing = (silence + self.interval / 4) / self.interval;
            filled.extend((1..=missing).map(|count| (last + silence * count / missing, 0)));
            filled.extend(iops.map(|iops| (time, iops)));
        }
        filled
    }
}

/// The start and length of the longest time in which none of the logs has I/O.
fn longest_silence<'a>(logs: impl IntoIterator<Item = &'a Log>) -> Option<(u64, u64)> {
    let (mut busy, mut end) = (Vec::new(), 0);
    for log in logs {
        let starts = std::iter::once(0).chain(log.iter().map(|sample| sample.0));
        busy.extend(starts.zip(log).filter(|(_, to)| to.1 > 0).map(|(from, to)| (from, to.0)));
        end = end.max(log.last().map_or(0, |sample| sample.0));
    }
    busy.sort_unstable();
    let silences = busy.into_iter().chain([(end, end)]).scan(0, |reached, (from, to)| {
        let silence = (*reached, from.saturating_sub(*reached));
        *reached = to.max(*reached);
        Some(silence)
    });
    silences.filter(|silence| silence.1 > 0).max_by_key(|silence| silence.1)
}

/// A line of fio's log starts with the time, the value and the direction.
fn parse_log(text: &str) -> BTreeMap<Direction, Vec<(u64, u64)>> {
    let mut log: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for line in text.lines() {
        let mut fields = line.split(',').map_while(|field| field.trim().parse::<u64>().ok());
        if let (Some(time), Some(iops), Some(number)) =
            (fields.next(), fields.next(), fields.next())
            && let Some((_, direction)) = (0..).zip(Direction::ALL).find(|(n, _)| *n == number)
        {
            log.entry(direction).or_default().push((time, iops));
        }
    }
    log
}

/// Adds up logs of IOPS. Their clocks drift apart, so the I/Os of each sample are spread over the
/// time since the one before.
pub(crate) fn sum(logs: &[Vec<(u64, u64)>]) -> Vec<(u64, u64)> {
    let samples = logs.iter().map(Vec::len).max().unwrap_or(0).min(TIMELINE_POINTS) as u64;
    let end = logs.iter().filter_map(|log| log.last()).map(|(time, _)| *time).max().unwrap_or(0);
    let edge = |sample: u64| end.saturating_mul(sample) / samples;
    (0..samples)
        .map(|sample| (edge(sample), edge(sample + 1)))
        .filter(|(from, to)| from < to)
        .map(|(from, to)| {
            let work = logs.iter().map(|log| work_between(log, from, to));
            (to, work.fold(0, u64::saturating_add) / (to - from))
        })
        .collect()
}

/// The I/Os that a log accounts for.
pub(crate) fn ios_in(log: &[(u64, u64)]) -> f64 {
    work_between(log, 0, u64::MAX) as f64 / 1e3
}

/// IOPS times milliseconds.
fn work_between(log: &[(u64, u64)], from: u64, to: u64) -> u64 {
    let starts = std::iter::once(0).chain(log.iter().map(|(time, _)| *time));
    let overlap = |start: u64, end: u64| end.min(to).saturating_sub(start.max(from));
    let work =
        starts.zip(log).map(|(start, &(end, iops))| overlap(start, end).saturating_mul(iops));
    work.fold(0, u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stalled_thread_is_spread_over_its_long_interval() {
        let steady = vec![(100, 1000), (200, 1000), (300, 1000), (400, 1000)];
        let stalled = vec![(100, 600), (400, 30)];
        assert_eq!(sum(&[steady, stalled]), [(100, 1600), (200, 1030), (300, 1030), (400, 1030)]);
    }

    #[test]
    fn a_gap_is_a_stall_only_if_the_count_of_ios_says_so() {
        let log = [(100, 1000), (400, 1000), (500, 1000)];
        let stalled = [(100, 1000), (200, 0), (300, 0), (400, 1000), (500, 1000)];
        let read = |ios| Gaps { interval: 100, end: 500 }.resolve(vec![log.into()], ios);
        assert_eq!((read(300), read(500)), (vec![stalled.to_vec()], vec![log.to_vec()]));
        assert_eq!(longest_silence(&read(300)), Some((100, 200)));
        assert_eq!(longest_silence(&read(500)), None);
    }

    #[test]
    fn a_long_log_is_thinned() {
        let log = (1..=1200).map(|n| (n * 10, if n % 2 == 0 { 100 } else { 300 })).collect();
        let points = sum(&[log]);
        assert_eq!(points.len(), TIMELINE_POINTS);
        assert!(points.iter().all(|(_, iops)| *iops == 200));
    }

    #[test]
    fn a_log_is_split_by_direction() {
        let log = parse_log("251, 904, 0, 0, 0\n251, 33, 1, 0, 0\n502, 905, 0, 0, 0\n75");
        assert_eq!(log[&Direction::Read], [(251, 904), (502, 905)]);
        assert_eq!(log[&Direction::Write], [(251, 33)]);
    }
}
