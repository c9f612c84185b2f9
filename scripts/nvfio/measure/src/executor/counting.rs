//! What the kernel and the IOMMU count of a cell. Tracepoints slow the calls that they count, so
//! this takes a short run of its own.

use std::time::Duration;

use anyhow::{Result, ensure};
use nvfio_driver::PageSize;
use nvfio_driver::pci::PciDevice;
use nvfio_host::iotlb_counters::IotlbCounters;
use nvfio_host::tracepoint::TracepointCounter;
use nvfio_report::{EventCounts, Mode, Repeat, Settings};

use super::launcher::{Launcher, RunEnding};
use crate::fio::invocation::Invocation;
use crate::plan::Plan;
use crate::plan::axes::{STATIC, page_size};

const RUNTIME: Duration = Duration::from_millis(200);
/// Under `--count`, where a nanosecond is an instruction.
const COUNTED_RUNTIME: Duration = Duration::from_millis(30);
/// With fewer I/Os, those of fio's start would show.
const LEAST_IOS: u64 = 16;
/// With fewer, the maps of other devices could pass for the drive's.
const IOS_ABOVE_NOISE: u64 = 10_000;
/// Any IOTLB holds this many pages.
const FEW_PAGES: u64 = 8;

/// What can be counted on this machine.
#[derive(Clone, Copy, Default)]
pub(super) struct EventSources {
    has_tracepoints: bool,
    has_iotlb_counters: bool,
}

impl EventSources {
    /// Also gives a note on what is missing.
    pub(super) fn find(drives: &[PciDevice]) -> (Self, Option<String>) {
        if drives.is_empty() || drives.iter().any(|drive| drive.iommu_group().is_none()) {
            return Default::default();
        }
        let has_tracepoints = TracepointCounter::everywhere("iommu/unmap").is_some();
        let counters = drives.iter().map(|drive| IotlbCounters::of(drive, PageSize::base()));
        let counters = counters.collect::<Result<Option<Vec<_>>>>();
        let lacks = [
            (!has_tracepoints).then(|| {
                "the kernel's map calls, which need root and tracefs at /sys/kernel/tracing"
                    .to_owned()
            }),
            match &counters {
                Ok(Some(_)) => None,
                Ok(None) => Some("IOTLB misses, for which this IOMMU has no counters".to_owned()),
                Err(error) => Some(format!("IOTLB misses ({error:#})")),
            },
        ];
        let lacks = lacks.into_iter().flatten().reduce(|a, b| format!("{a}, and {b}"));
        let sources = Self { has_tracepoints, has_iotlb_counters: matches!(counters, Ok(Some(_))) };
        (sources, lacks.map(|lacks| format!("Not counted: {lacks}.")))
    }

    /// The run in which to count the cell of `timed`. There is none if nothing would be counted, or
    /// if one more run could change what the timed ones find or write more than they may.
    pub(super) fn run_for(self, timed: &Invocation, plan: &Plan) -> Option<Invocation> {
        let cell = &timed.cell;
        let has_policy = cell.policy.as_deref().is_some_and(|policy| policy != STATIC);
        let maps = cell.mode.is_kernel() || has_policy && !plan.counted;
        let is_harmless = timed.has_only_plain_io()
            && !timed.any(|it| it.may_empty() || it.may_write() && plan.write_limit.is_some());
        let can_count =
            self.has_tracepoints && maps || self.has_iotlb_counters && cell.mode != Mode::Phys;
        if !can_count || !is_harmless || cell.assign.is_guest() {
            return None;
        }
        let (mut run, runtime) =
            (timed.clone(), if plan.counted { COUNTED_RUNTIME } else { RUNTIME });
        (run.first_ramp, run.keeps_logs) = (None, false);
        for section in run.sections.iter_mut().map(|placed| &mut placed.section) {
            section.remove("ramp_time");
            section.set("runtime", format!("{}ms", runtime.as_millis()));
            if !section.may_write() {
                section.set("time_based", 1);
            }
        }
        Some(run)
    }
}

impl Launcher {
    /// `None` if the run went wrong, which the timed one will then show. The inner error is that the
    /// counts contradict the cell's label.
    pub(super) fn count_events(&mut self, run: &Invocation) -> Result<Option<Result<EventCounts>>> {
        // First, since a rebind maps and unmaps too.
        match self.set_up(run) {
            Ok(Ok(_)) => {}
            Ok(Err(_)) => return Ok(None),
            Err(error) => return RunEnding::problem_of(error).map(|_| None),
        }
        let size = run.cell.page_size.and_then(page_size).unwrap_or_else(PageSize::base);
        let iotlbs = self.drives.controllers().iter().map(|it| IotlbCounters::of(it, size).ok()?);
        let mut iotlbs: Vec<_> = iotlbs.collect();
        // Not even the maps are counted in fio alone. For that the kernel patches its scheduler,
        // which now and then crashes an emulated guest with several CPUs.
        let mut tracepoints = [
            TracepointCounter::everywhere("iommu/map"),
            TracepointCounter::everywhere("iommu/unmap"),
            // Only Intel's driver has one, and it is there under other IOMMUs too.
            TracepointCounter::everywhere("intel_iommu/qi_submit").filter(|_| is_intel()),
            TracepointCounter::everywhere("swiotlb/swiotlb_bounced"),
        ];
        let Some(RunEnding::Done(repeat, _)) = self.run(&[run])?.pop() else { return Ok(None) };
        let ios = repeat.fio.ios();
        let per_io = |count: u64| count as f64 / ios as f64;
        let [maps, unmaps, invalidations, bounces] =
            tracepoints.each_mut().map(|it| it.as_mut()?.read().map(per_io));
        let iotlbs: Option<Vec<_>> = iotlbs.iter_mut().map(|it| it.as_mut()?.read()).collect();
        let [iotlb_lookups, iotlb_misses] =
            [0, 1].map(|index| Some(per_io(iotlbs.as_ref()?.iter().map(|it| it[index]).sum())));
        let counts =
            EventCounts { maps, unmaps, invalidations, bounces, iotlb_lookups, iotlb_misses };
        Ok((ios >= LEAST_IOS).then(|| {
            check_label(&run.cell, &counts, ios, EngineCounts::of(&repeat)).map(|()| counts)
        }))
    }
}

fn is_intel() -> bool {
    nvfio_util::names_in("/sys/class/iommu").iter().any(|unit| unit.starts_with("dmar"))
}

/// What the engine says of the same run. Under the kernel's engines both are 0.
#[derive(Clone, Copy, Default)]
struct EngineCounts {
    maps_per_io: f64,
    pages: u64,
}

impl EngineCounts {
    fn of(repeat: &Repeat) -> Self {
        let mut threads: Vec<_> = repeat.engine.iter().collect();
        threads.sort_by_key(|line| line.job_number);
        threads.dedup_by_key(|line| line.job_number);
        Self {
            maps_per_io: threads.iter().map(|line| line.maps).sum::<u64>() as f64
                / repeat.fio.ios() as f64,
            pages: threads.iter().map(|line| line.span.div_ceil(line.page_size.max(1))).sum(),
        }
    }
}

/// The limits are wide, since the block layer merges I/Os, and a tracepoint counts pieces of calls.
fn check_label(
    cell: &Settings,
    counts: &EventCounts,
    ios: u64,
    engine: EngineCounts,
) -> Result<()> {
    if let Some(maps) = counts.maps {
        let is_sound = match cell.domain.as_deref() {
            Some("identity") => maps < 0.5 || ios < IOS_ABOVE_NOISE,
            Some(_) => maps > 0.002,
            None => maps >= engine.maps_per_io / 2.0,
        };
        let label =
            cell.domain.as_ref().map_or(format!("the engine's {:.3}", engine.maps_per_io), |it| {
                format!("the {it} domain")
            });
        ensure!(
            is_sound,
            "the kernel counted {maps:.3} maps for each I/O, which contradicts {label}"
        );
    }
    let is_static_on_hugepages = cell.policy.as_deref() == Some(STATIC)
        && cell.page_size.and_then(page_size).is_some_and(PageSize::is_huge);
    if let Some(misses) =
        counts.iotlb_misses.filter(|_| is_static_on_hugepages && engine.pages <= FEW_PAGES)
    {
        ensure!(
            misses < 0.9,
            "the IOMMU counted {misses:.2} IOTLB misses for each I/O on {} hugepages, so it uses smaller pages",
            engine.pages
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::plan::axes::Axes;
    use crate::plan::grid::cells;

    #[test]
    fn a_label_fails_only_where_the_counts_contradict_it() {
        for (flags, maps, misses, engine, holds) in [
            ("--modes io_uring --domains identity", 0.01, 0.0, (0.0, 0), true),
            ("--modes io_uring --domains identity", 1.0, 0.0, (0.0, 0), false),
            ("--modes io_uring --domains lazy", 0.03, 1.0, (0.0, 0), true),
            ("--modes io_uring --domains strict", 0.0, 1.0, (0.0, 0), false),
            ("--modes vfio --page-sizes 2m --policies strict", 4.0, 1.0, (1.0, 1), true),
            ("--modes vfio --page-sizes 4k --policies strict", 0.1, 1.0, (1.0, 32), false),
            ("--modes vfio --page-sizes 2m", 0.0, 1.0, (0.0, 512), true),
            ("--modes vfio --page-sizes 2m", 0.0, 0.1, (0.0, 4), true),
            ("--modes vfio --page-sizes 2m", 0.0, 1.0, (0.0, 4), false),
        ] {
            let cell = &cells("job", &Axes::parse_from(flags.split(' '))).unwrap()[0];
            let counts =
                EventCounts { maps: Some(maps), iotlb_misses: Some(misses), ..Default::default() };
            let engine = EngineCounts { maps_per_io: engine.0, pages: engine.1 };
            assert_eq!(
                check_label(cell, &counts, 50_000, engine).is_ok(),
                holds,
                "{flags}: {maps}, {misses}"
            );
            assert!(!flags.contains("identity") || check_label(cell, &counts, 20, engine).is_ok());
        }
    }
}
