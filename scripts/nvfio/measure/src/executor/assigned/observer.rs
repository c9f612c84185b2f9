//! What the host sees of a guest while fio runs in it, all by its kernel's own accounts.

use std::time::{Duration, Instant};

use nix::unistd::{SysconfVar, sysconf};
use nvfio_guest::Counters;
use nvfio_report::HostView;
use nvfio_util::{PeakTimeline, attribute};

/// The processes of a guest: QEMU, and the servers of its lent drives.
pub(super) struct Processes {
    pub(super) ids: Vec<u32>,
    pub(super) counters: Counters,
}

pub(super) struct Observer {
    start: Instant,
    /// At the first mark and at the last since: the counters, and then the CPU time.
    first: Option<[Option<u64>; 4]>,
    last: Option<[Option<u64>; 4]>,
    pinned: PeakTimeline,
}

impl Processes {
    /// Legacy VFIO counts pinned pages as locked, and IOMMUFD as pinned.
    fn pinned_bytes(&self) -> u64 {
        let kibibytes = |line: &str| -> Option<u64> {
            let value = line.strip_prefix("VmLck:").or(line.strip_prefix("VmPin:"))?;
            value.trim_end_matches("kB").trim().parse().ok()
        };
        self.each("status")
            .map(|status| status.lines().filter_map(kibibytes).sum::<u64>() << 10)
            .sum()
    }

    /// User and system time, less that in the guest itself: see proc_pid_stat(5).
    fn cpu_ns(&self) -> Option<u64> {
        let ticks = |stat: String| {
            let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
            let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
            Some((field(14)? + field(15)?).saturating_sub(field(43)?))
        };
        let tick_ns = 1_000_000_000 / sysconf(SysconfVar::CLK_TCK).ok()??.unsigned_abs();
        self.each("stat").map(|stat| Some(ticks(stat)? * tick_ns)).sum()
    }

    fn each(&self, file: &str) -> impl Iterator<Item = String> {
        self.ids.iter().filter_map(move |id| attribute(format!("/proc/{id}/{file}")))
    }
}

impl Observer {
    pub(super) fn start(processes: &Processes) -> Self {
        Self {
            start: Instant::now(),
            first: None,
            last: None,
            pinned: PeakTimeline::new(processes.pinned_bytes(), Duration::from_millis(100)),
        }
    }

    pub(super) fn sample(&mut self, processes: &Processes) {
        self.pinned.record(self.start.elapsed(), processes.pinned_bytes());
    }

    pub(super) fn mark(&mut self, processes: &mut Processes) {
        let [exits, userspace_exits, pin_calls] = processes.counters.read();
        let reading = if self.first.is_none() { &mut self.first } else { &mut self.last };
        *reading = Some([exits, userspace_exits, pin_calls, processes.cpu_ns()]);
    }

    pub(super) fn finish(self, vm_start: Duration, memory: u64) -> HostView {
        let [exits, userspace_exits, pin_calls, cpu_ns] =
            [0, 1, 2, 3].map(|index| Some(self.last?[index]?.saturating_sub(self.first?[index]?)));
        let in_milliseconds = |&(time, bytes): &(Duration, u64)| {
            (time.as_millis().try_into().unwrap_or(u64::MAX), bytes)
        };
        HostView {
            vm_start_ns: vm_start.as_nanos().try_into().unwrap_or(u64::MAX),
            guest_memory_bytes: memory,
            pinned_timeline: self.pinned.points().iter().map(in_milliseconds).collect(),
            exits,
            userspace_exits,
            pin_calls,
            cpu_ns,
        }
    }
}
