//! When a simulated command ends.
//!
//! The simulator does a command's work at once, on the caller's CPU, and holds its completion back
//! until this time. So that work is no part of the latency, as long as it is the shorter.

use std::time::{Duration, Instant};

use super::SimulatorOptions;
use super::profile::Hardware;
use crate::spec::PAGE;
use crate::spec::command::io;

/// Without a profile, what moving a page takes. It is longer than the copy, so that the CPU's own
/// caches do not pass for an IOTLB.
const PAGE_TIME: Duration = Duration::from_micros(1);
/// A throttled drive that had to wait for the CPU makes up for this much of that time.
const CREDIT: Duration = Duration::from_millis(1);
/// The part of a profile's latencies that the host spends, and so the model must not.
const HOST_NS: f64 = 300.0;
/// On the link, each 256 bytes have a header of 16, and a command has its two queue entries.
const BYTES_PER_DATA_BYTE: f64 = 17.0 / 16.0;
const BYTES_PER_COMMAND: f64 = 80.0;

/// What a command's DMA has come to.
#[derive(Default)]
pub(super) struct Dma {
    pub(super) pages: u32,
    pub(super) bytes: usize,
    pub(super) miss_time: Duration,
}

pub(super) struct Timing {
    hardware: Option<&'static Hardware>,
    /// Between two commands at the highest rate, if the options limit that.
    interval: Option<Duration>,
    /// When that rate, or the link, lets the next command pass.
    next_slot: Instant,
    /// Without a profile, when the last command ends.
    busy_until: Instant,
    random: fastrand::Rng,
}

impl Timing {
    pub(super) fn new(options: &SimulatorOptions, now: Instant) -> Self {
        Self {
            hardware: options.profile.map(|profile| profile.hardware()),
            interval: 1_000_000_000u64.checked_div(options.iops as u64).map(Duration::from_nanos),
            next_slot: now,
            busy_until: now,
            random: fastrand::Rng::new(),
        }
    }

    /// When a command ends that the host has rung for at `arrival`.
    pub(super) fn end_of(&mut self, opcode: u8, dma: &Dma, arrival: Instant) -> Instant {
        let Some(hardware) = self.hardware else { return self.one_at_a_time(dma, arrival) };
        let on_link = |bytes: usize| {
            (bytes as f64 * BYTES_PER_DATA_BYTE + BYTES_PER_COMMAND) / hardware.link_bytes_per_ns
        };
        // Commands take turns on the link, and overlap in everything else.
        let start = self.next_slot.max(arrival);
        self.next_slot = start + self.interval.unwrap_or_else(|| nanoseconds(on_link(dma.bytes)));
        let further_pages = on_link(dma.bytes.max(PAGE)) - on_link(PAGE);
        let latency = self.latency(hardware, opcode, dma.bytes) + further_pages - HOST_NS;
        start + dma.miss_time + nanoseconds(latency)
    }

    /// A drive with neither a profile nor a limit ends its commands within the doorbell write, so
    /// that tests of the driver do not depend on the clock. This waits for that, and gives the time.
    pub(super) fn finish_if_synchronous(&self, now: Instant) -> Instant {
        if self.hardware.is_some() || self.interval.is_some() || self.busy_until <= now {
            return now;
        }
        while Instant::now() < self.busy_until {}
        self.busy_until
    }

    /// A miss then holds up every later command, and so lowers the highest rate.
    fn one_at_a_time(&mut self, dma: &Dma, arrival: Instant) -> Instant {
        let mut end = self.busy_until.max(arrival) + PAGE_TIME * dma.pages;
        if let Some(interval) = self.interval {
            let earliest = arrival.checked_sub(CREDIT).unwrap_or(arrival);
            let slot = (self.next_slot + interval).max(earliest);
            (self.next_slot, end) = (slot + dma.miss_time, end.max(slot));
        }
        self.busy_until = end + dma.miss_time;
        self.busy_until
    }

    fn latency(&mut self, hardware: &Hardware, opcode: u8, bytes: usize) -> f64 {
        let random = &mut self.random;
        // Three uniform numbers add up to nearly a normal one, of deviation 1/2.
        let deviations = 2.0 * (random.f64() + random.f64() + random.f64() - 1.5);
        if !matches!(opcode, io::READ | io::COMPARE | io::VERIFY) {
            let typical = if bytes < PAGE { hardware.partial_write } else { hardware.cached_write };
            return typical + deviations * hardware.jitter[1];
        }
        let (share, mean) = hardware.slow_reads;
        let wait = if random.f64() < share { -mean * (1.0 - random.f64()).ln() } else { 0.0 };
        hardware.flash_reads[random.usize(..3)] + deviations * hardware.jitter[0] + wait
    }
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
fn nanoseconds(time: f64) -> Duration {
    Duration::from_nanos(time as u64)
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;
    use std::collections::BinaryHeap;

    use super::*;
    use crate::sim::Profile;

    const COMMANDS: usize = 400_000;

    /// The IOPS and the sorted latencies in µs that a host with no work of its own would see.
    fn run(options: &SimulatorOptions, opcode: u8, depth: usize, miss_ns: u64) -> (f64, Vec<f64>) {
        let (start, host) = (Instant::now(), nanoseconds(HOST_NS));
        let mut timing =
            Timing { random: fastrand::Rng::with_seed(1), ..Timing::new(options, start) };
        let dma = Dma { pages: 1, bytes: PAGE, miss_time: Duration::from_nanos(miss_ns) };
        let (mut free, mut latencies) = (BinaryHeap::from(vec![Reverse(start); depth]), Vec::new());
        for _ in 0..COMMANDS {
            let Reverse(now) = free.pop().unwrap();
            let seen = timing.end_of(opcode, &dma, now) + host;
            latencies.push((seen - now).as_secs_f64() * 1e6);
            free.push(Reverse(seen));
        }
        latencies.sort_by(f64::total_cmp);
        (COMMANDS as f64 / (free.pop().unwrap().0 - start).as_secs_f64(), latencies)
    }

    fn of(profile: Profile) -> SimulatorOptions {
        SimulatorOptions { profile: Some(profile), ..SimulatorOptions::default() }
    }

    #[track_caller]
    fn assert_near(found: f64, expected: f64, share: f64) {
        assert!((found / expected - 1.0).abs() < share, "{found} is not {expected}");
    }

    #[test]
    fn the_profiles_have_the_latencies_of_the_thesis() {
        let xeon =
            [(1000, 62.0), (5000, 66.5), (7500, 78.7), (9900, 79.8), (9990, 86.8), (9999, 134.0)];
        let epyc = [(1000, 55.4), (5000, 55.8), (7500, 65.3), (9900, 66.2)];
        for (profile, mean, write, reads) in
            [(Profile::Xeon, 69.0, 7.26, &xeon[..]), (Profile::Epyc, 59.0, 7.18, &epyc)]
        {
            let (iops, latencies) = run(&of(profile), io::READ, 1, 0);
            assert_near(1e6 / iops, mean, 0.02);
            for &(rank, expected) in reads {
                assert_near(latencies[COMMANDS / 10_000 * rank], expected, 0.06);
            }
            assert_near(run(&of(profile), io::WRITE, 1, 0).1[COMMANDS / 2], write, 0.01);
        }
    }

    #[test]
    fn commands_overlap_up_to_the_link_where_a_miss_costs_no_more() {
        let iops = |depth, miss_ns| run(&of(Profile::Xeon), io::WRITE, depth, miss_ns).0;
        for (depth, expected) in [(1, 138.2e3), (2, 264.4e3), (4, 531.6e3), (16, 887.3e3)] {
            assert_near(iops(depth, 0), expected, 0.05);
        }
        assert_near(iops(1, 235) / iops(1, 0), 0.966, 0.005);
        assert_near(iops(16, 235) / iops(16, 0), 1.0, 0.001);
        let slower = SimulatorOptions { iops: 200_000, ..of(Profile::Xeon) };
        assert_near(run(&slower, io::WRITE, 16, 235).0, 200e3, 0.001);
    }

    #[test]
    fn without_a_profile_the_rate_is_the_limit_less_the_misses_at_any_depth() {
        let options = SimulatorOptions { iops: 100_000, ..SimulatorOptions::default() };
        for depth in [1, 32] {
            assert_near(run(&options, io::READ, depth, 0).0, 100e3, 0.001);
            assert_near(run(&options, io::READ, depth, 2500).0, 80e3, 0.001);
        }
        let (start, dma) = (Instant::now(), Dma::default());
        let (mut timing, later) = (Timing::new(&options, start), start + Duration::from_secs(1));
        let ends = (0..1000).map(|_| timing.end_of(io::READ, &dma, later));
        assert_eq!(ends.filter(|&end| end == later).count(), 101, "idle time was saved up");
    }
}
