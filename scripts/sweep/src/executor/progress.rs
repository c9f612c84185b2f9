//! Which run is under way, and how long the rest will take.
//!
//! The guest's standard error is a pipe even where it ends on a terminal, so the caller says which.

use std::io::{Write, stderr};
use std::time::{Duration, Instant};

use crate::fio::invocation::Invocation;

/// Only weighs a run that has no time limit against the others.
const UNKNOWN_LENGTH: Duration = Duration::from_secs(10);
/// Back to the line's start, and clear it.
const ERASE: &str = "\r\x1b[K";

pub(crate) fn rounded(time: Duration) -> String {
    humantime::format_duration(Duration::from_secs(time.as_secs())).to_string()
}

pub(super) struct Progress {
    on_terminal: bool,
    start: Instant,
    runs: usize,
    /// How long those runs were expected to take.
    expected: Duration,
    line: String,
}

impl Progress {
    pub(super) fn start(on_terminal: bool) -> Self {
        let (start, expected, line) = (Instant::now(), Duration::ZERO, String::new());
        Self { on_terminal, start, runs: 0, expected, line }
    }

    /// Announces the first of the runs that are `due`.
    pub(super) fn next<'a>(&mut self, label: &str, due: impl Iterator<Item = &'a Invocation>) {
        let lengths: Vec<_> = due.map(Invocation::expected_time).collect();
        let weight = |length: &Option<Duration>| length.unwrap_or(UNKNOWN_LENGTH);
        let left = match self.runs {
            0 => lengths.iter().copied().sum(),
            _ => {
                let pace = self.start.elapsed().div_duration_f64(self.expected);
                Some(lengths.iter().map(weight).sum::<Duration>().mul_f64(pace))
            }
        };
        let left = left.map_or(String::new(), |left| format!(", {} left", rounded(left)));
        self.line = format!("[{}/{}{left}] {label}", self.runs + 1, self.runs + lengths.len());
        self.runs += 1;
        self.expected += lengths.first().map_or(Duration::ZERO, weight);
        self.show(&self.line);
    }

    pub(super) fn remark(&self, remark: &str) {
        self.show(&format!("{}: {remark}", self.line));
    }

    /// A terminal that has gone away must not end the run before the machine is put back.
    fn show(&self, line: &str) {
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
