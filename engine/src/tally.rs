//! The engine's own count of a job's I/O, and its times: a witness for what fio reports.
//!
//! Reading the clock for each I/O would cost too much. So each direction counts down, and reads it
//! when the count runs out: at its first I/O, and then about once a millisecond.

use std::time::{Duration, Instant};

use nvfio_interface::{Traffic, Transfers};

/// The first of `types::Operation`, which the others count as.
const OPERATIONS: usize = 5;
const READING_INTERVAL: Duration = Duration::from_millis(1);
const MOST_IOS_BETWEEN_READINGS: u64 = 1024;

pub(crate) struct Tally {
    /// The arrays go by operation. The I/Os to go until the next reading of the clock.
    left: [u64; OPERATIONS],
    bytes: [u64; OPERATIONS],
    timings: [ClockReadings; OPERATIONS],
    start: Instant,
    /// The last reading for any operation.
    latest: Option<Duration>,
    longest_gap: Duration,
}

#[derive(Clone, Copy)]
struct ClockReadings {
    /// The I/Os that there will have been at the next reading.
    due: u64,
    /// The I/Os between the last reading and the next.
    stride: u64,
    first_and_last: Option<(Duration, Duration)>,
}

impl Tally {
    pub(crate) fn new() -> Self {
        Self {
            left: [1; OPERATIONS],
            bytes: [0; OPERATIONS],
            timings: [ClockReadings { due: 1, stride: 1, first_and_last: None }; OPERATIONS],
            start: Instant::now(),
            latest: None,
            longest_gap: Duration::ZERO,
        }
    }

    /// Counts an I/O that is about to be submitted. If it returns false, or the I/O is refused,
    /// `take_back` must follow.
    #[inline(always)]
    #[must_use]
    pub(crate) fn count_ahead(&mut self, operation: u32, len: usize) -> bool {
        let Some(left) = self.left.get_mut(operation as usize) else { return false };
        let bytes = &mut self.bytes[operation as usize];
        *bytes = bytes.wrapping_add(len as u64);
        *left -= 1;
        *left != 0
    }

    #[inline(always)]
    pub(crate) fn take_back(&mut self, operation: u32, len: usize) {
        let Some(left) = self.left.get_mut(operation as usize) else { return };
        *left += 1;
        self.bytes[operation as usize] = self.bytes[operation as usize].wrapping_sub(len as u64);
    }

    /// Counts an I/O that has been submitted.
    #[inline(always)]
    pub(crate) fn add(&mut self, operation: u32, len: usize) {
        if !self.count_ahead(operation, len) {
            self.read_clock(operation as usize);
        }
    }

    #[cold]
    fn read_clock(&mut self, index: usize) {
        let now = self.start.elapsed();
        let timing = &mut self.timings[index];
        let (first, last) = timing.first_and_last.unwrap_or((now, now));
        timing.first_and_last = Some((first, now));
        timing.stride = match now - last {
            gap if gap < READING_INTERVAL / 2 => MOST_IOS_BETWEEN_READINGS.min(2 * timing.stride),
            gap if gap < 2 * READING_INTERVAL => timing.stride,
            _ => 1,
        };
        timing.due += timing.stride;
        self.left[index] = timing.stride;
        self.note_gap(now);
    }

    fn note_gap(&mut self, now: Duration) {
        let gap = now - self.latest.replace(now).unwrap_or(now);
        self.longest_gap = self.longest_gap.max(gap);
    }

    /// At the job's end.
    pub(crate) fn finish(mut self) -> Traffic {
        self.note_gap(self.start.elapsed());
        let [read, write, trim, flush, flush_data] = std::array::from_fn(|index| {
            let timing = self.timings[index];
            let (first, last) = timing.first_and_last.unwrap_or_default();
            Transfers {
                ios: timing.due - self.left[index],
                bytes: self.bytes[index],
                first_ns: nanoseconds(first),
                last_ns: nanoseconds(last),
            }
        });
        let (flushes, longest_gap_ns) = (flush.ios + flush_data.ios, nanoseconds(self.longest_gap));
        Traffic { read, write, trim, flushes, longest_gap_ns }
    }
}

pub(crate) fn nanoseconds(time: Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_exact_between_readings_and_leave_out_what_was_refused() {
        let mut tally = Tally::new();
        for io in 0..5000 {
            let (operation, is_refused) = (io % 2, io % 100 == 0);
            if !tally.count_ahead(operation, 512) || is_refused {
                tally.take_back(operation, 512);
                if !is_refused {
                    tally.add(operation, 512);
                }
            }
        }
        let Traffic { read, write, trim, .. } = tally.finish();
        assert_eq!([read.ios, write.ios, trim.ios], [2450, 2500, 0]);
        assert_eq!([read.bytes, write.bytes], [2450 * 512, 2500 * 512]);
        assert!(read.first_ns < read.last_ns);
    }
}
