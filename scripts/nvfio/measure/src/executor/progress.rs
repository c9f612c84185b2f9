//! Which run is under way, and how long the rest will take.
//!
//! The guest's standard error is a pipe even where it ends on a terminal, so the caller says which.

use std::io::{Write, stderr};
use std::time::{Duration, Instant};

use crate::dry_run::rounded;
use crate::fio::invocation::Invocation;
use crate::plan::grid::label;

/// Only weighs a run that has no time limit against the others.
const UNKNOWN_LENGTH: Duration = Duration::from_secs(10);
/// Back to the line's start, and clear it.
const ERASE: &str = "\r\x1b[K";

pub(super) struct Progress {
    on_terminal: bool,
    /// All runs are known from the start.
    has_end: bool,
    start: Instant,
    runs: usize,
    /// How long those runs were expected to take.
    expected: Duration,
    line: String,
}

impl Progress {
    pub(super) fn start(on_terminal: bool, has_end: bool) -> Self {
        let (start, expected, line) = (Instant::now(), Duration::ZERO, String::new());
        Self { on_terminal, has_end, start, runs: 0, expected, line }
    }

    /// Before the first run, after work that says nothing of the pace.
    pub(super) fn restart(&mut self) {
        self.start = Instant::now();
    }

    /// The same for such work between runs.
    pub(super) fn leave_out(&mut self, time: Duration) {
        self.start += time;
    }

    /// How long a run will take at the pace so far.
    pub(super) fn foresee(&self, invocation: &Invocation) -> Duration {
        self.at_pace(invocation.expected_time())
    }

    fn at_pace(&self, expected: Option<Duration>) -> Duration {
        if self.runs == 0 {
            return expected.unwrap_or_default();
        }
        let pace = self.start.elapsed().div_duration_f64(self.expected);
        let seconds = expected.unwrap_or(UNKNOWN_LENGTH).as_secs_f64() * pace;
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
    }

    /// Announces the first `count` of the runs that are `due`.
    pub(super) fn next<'a>(
        &mut self,
        count: usize,
        due: impl ExactSizeIterator<Item = &'a Invocation> + Clone,
        time_left: Option<Duration>,
    ) {
        let lengths = due.clone().map(Invocation::expected_time);
        let (all, left) = if self.has_end {
            let weigh = |length: Option<_>| length.or((self.runs > 0).then_some(UNKNOWN_LENGTH));
            let sum =
                lengths.clone().map(weigh).try_fold(Duration::ZERO, |sum, it| sum.checked_add(it?));
            (format!("/{}", self.runs + due.len()), sum.map(|sum| self.at_pace(Some(sum))))
        } else {
            (String::new(), time_left)
        };
        let at_most = if self.has_end { "" } else { "at most " };
        let left = left.map_or(String::new(), |left| format!(", {at_most}{} left", rounded(left)));
        let first = due.clone().next().map(|run| label(&run.cell)).unwrap_or_default();
        let others = if count > 1 { format!(", and {} more", count - 1) } else { String::new() };
        self.line = format!("[{}{all}{left}] {first}{others}", self.runs + 1);
        self.runs += count;
        let lengths = lengths.take(count).map(|length| length.unwrap_or(UNKNOWN_LENGTH));
        self.expected = lengths.fold(self.expected, Duration::saturating_add);
        self.show(&self.line);
    }

    pub(super) fn remark(&self, remark: &str) {
        self.show(&format!("{}: {remark}", self.line));
    }

    /// A terminal that has gone away must not end the run before the machine is put back.
    pub(super) fn show(&self, line: &str) {
        let text = if self.on_terminal { format!("{ERASE}{line}") } else { format!("{line}\n") };
        let _ = stderr().write_all(text.as_bytes());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.on_terminal {
            self.show("");
        }
    }
}
