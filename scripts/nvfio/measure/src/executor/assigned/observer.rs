//! What the host sees of a guest while fio runs in it, all by its kernel's own accounts.

use std::time::{Duration, Instant};

use nvfio_driver::PageSize;
use nvfio_guest::Counters;
use nvfio_report::HostView;
use nvfio_util::PeakTimeline;
use procfs::process::{Process, Stat};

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
        let statuses = self.each().flat_map(|process| process.status());
        statuses.map(|it| it.vmlck.unwrap_or(0) + it.vmpin.unwrap_or(0)).sum::<u64>() << 10
    }

    /// User and system time, less that in the guest itself.
    fn cpu_ns(&self) -> Option<u64> {
        let ticks = |it: Stat| Some((it.utime + it.stime).saturating_sub(it.guest_time?));
        let ticks: Option<u64> = self.each().flat_map(|process| process.stat()).map(ticks).sum();
        Some(ticks? * (1_000_000_000 / procfs::ticks_per_second()))
    }

    fn each(&self) -> impl Iterator<Item = Process> {
        self.ids.iter().flat_map(|id| Process::new(id.cast_signed()))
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

    pub(super) fn finish(self, vm_start: Duration, memory: u64, page_size: PageSize) -> HostView {
        let [exits, userspace_exits, pin_calls, cpu_ns] =
            [0, 1, 2, 3].map(|index| Some(self.last?[index]?.saturating_sub(self.first?[index]?)));
        let in_milliseconds = |&(time, bytes): &(Duration, u64)| {
            (time.as_millis().try_into().unwrap_or(u64::MAX), bytes)
        };
        HostView {
            vm_start_ns: vm_start.as_nanos().try_into().unwrap_or(u64::MAX),
            guest_memory_bytes: memory,
            page_size: Some(page_size.bytes() as u64),
            pinned_timeline: self.pinned.points().iter().map(in_milliseconds).collect(),
            exits,
            userspace_exits,
            pin_calls,
            cpu_ns,
        }
    }
}
