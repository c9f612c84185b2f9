//! `summary.csv` and `iotlb.csv`. Columns are only ever added, at the end.

use anyhow::Result;

use super::remarks;
use crate::analysis::labels::BlockSize;
use crate::analysis::mapping::MappingFigures;
use crate::analysis::rows::{Latencies, Row};
use crate::format::metric::Percentile;
use crate::format::probe::{Probe, ProbePoint};
use crate::format::run::{Origin, RunRecord};
use crate::statistics::Estimate;
use crate::text::spreadsheet;

/// A heading, and its value where there is one.
type CsvColumn<T> = (&'static str, fn(&RunRecord, &T) -> Option<String>);

fn write<T>(run: &RunRecord, columns: &[CsvColumn<T>], items: &[T]) -> Result<String> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(columns.iter().map(|(heading, _)| heading))?;
    for item in items {
        csv.write_record(columns.iter().map(|(_, value)| value(run, item).unwrap_or_default()))?;
    }
    Ok(String::from_utf8(csv.into_inner()?)?)
}

fn plain(value: impl ToString) -> Option<String> {
    Some(value.to_string())
}

fn rounded(value: f64, decimals: usize) -> Option<String> {
    Some(format!("{value:.decimals$}"))
}

fn emulated(run: &RunRecord) -> Option<String> {
    plain(run.platform.origin() != Origin::Hardware)
}

fn latency(latencies: &Latencies, percentile: Percentile) -> Option<String> {
    rounded(latencies.at(percentile)?, 0)
}

fn mapping(row: &Row) -> Option<&MappingFigures> {
    row.mapping.as_ref()
}

pub(super) fn summary(run: &RunRecord, rows: &[Row]) -> Result<String> {
    write(run, summary_columns(), rows)
}

/// Those of `summary.csv`.
pub(super) fn headings<'a>() -> impl Iterator<Item = &'a str> {
    summary_columns().iter().map(|(heading, _)| *heading)
}

/// One under each of the [`headings`].
pub(super) fn fields(run: &RunRecord, row: &Row) -> impl Iterator<Item = String> {
    summary_columns().iter().map(|(_, value)| value(run, row).unwrap_or_default())
}

fn summary_columns() -> &'static [CsvColumn<Row>] {
    &[
        ("job", |_, row| Some(spreadsheet(&row.condition.job))),
        ("device", |_, row| Some(spreadsheet(&row.devices.join(" ")))),
        ("emulated", |run, _| emulated(run)),
        ("direction", |_, row| plain(row.condition.direction)),
        ("mode", |_, row| plain(row.variant.mode)),
        ("page_size", |_, row| plain(row.variant.page_size?)),
        ("policy", |_, row| {
            let policy = row.variant.policy.as_deref().unwrap_or("static");
            (!row.variant.mode.is_kernel()).then(|| spreadsheet(policy))
        }),
        ("iodepth", |_, row| {
            let settled = &row.remarks.final_depths;
            plain(settled.get(settled.len() / 2).copied().or(row.condition.iodepth)?)
        }),
        ("numjobs", |_, row| plain(row.condition.numjobs?)),
        ("bs", |_, row| match row.condition.bs.as_ref()? {
            BlockSize::Bytes(bytes) => plain(bytes),
            BlockSize::Mixed(sizes) => Some(spreadsheet(sizes)),
        }),
        ("span", |_, row| plain(row.condition.span.or_else(|| Some(mapping(row)?.span))?)),
        ("iops", |_, row| rounded(row.mean_iops()?, 1)),
        ("iops_low", |_, row| rounded(row.iops.as_ref()?.estimate().interval?.0, 1)),
        ("iops_high", |_, row| rounded(row.iops.as_ref()?.estimate().interval?.1, 1)),
        ("lat_p50_ns", |_, row| latency(&row.latency, Percentile::P50)),
        ("lat_p99_ns", |_, row| latency(&row.latency, Percentile::P99)),
        ("lat_p999_ns", |_, row| latency(&row.latency, Percentile::P999)),
        ("lat_p9999_ns", |_, row| latency(&row.latency, Percentile::P9999)),
        ("lat_mean_ns", |_, row| rounded(row.latency.mean_ns()?, 0)),
        ("bytes_per_second", |_, row| rounded(row.bytes_per_second.as_ref()?.mean(), 0)),
        ("cpu_ns_per_io", |_, row| rounded(row.cpu_ns_per_io.as_ref()?.mean(), 0)),
        ("link_load", |_, row| rounded(row.link_load?, 3)),
        ("errors", |_, row| plain(row.remarks.errors)),
        ("repeats", |_, row| plain(row.repeats)),
        ("workload", |_, row| Some(spreadsheet(&row.condition.workload))),
        ("domain", |run, row| {
            let has_iommu = row.variant.domain.is_some() || run.has_iommu();
            row.settings.domain.as_deref().filter(|_| has_iommu).map(spreadsheet)
        }),
        ("sidecore", |_, row| plain(row.variant.sidecore)),
        ("options", |_, row| {
            let options =
                row.condition.options.iter().map(|(name, value)| format!("{name}={value}"));
            Some(spreadsheet(&options.collect::<Vec<_>>().join(" ")))
        }),
        ("map_calls_per_io", |_, row| rounded(row.calls_per_io()?, 4)),
        ("exposure_max_ns", |_, row| rounded(mapping(row)?.longest_exposure_ns()?, 0)),
        ("peak_pinned_bytes", |_, row| rounded(mapping(row)?.peak_pinned_bytes.mean(), 0)),
        ("counted", |run, _| plain(run.counted)),
        ("instructions_per_io", |_, row| rounded(row.counts?.instructions, 1)),
        ("doorbells_per_io", |_, row| rounded(row.counts?.doorbells?, 4)),
        ("iotlb_misses_per_io", |_, row| {
            rounded(row.counts.and_then(|it| it.iotlb_misses).or(row.events.iotlb_misses)?, 4)
        }),
        ("repeats_planned", |run, _| plain(run.repeats_due())),
        ("flush_p50_ns", |_, row| latency(&row.flush_latency, Percentile::P50)),
        ("flush_p99_ns", |_, row| latency(&row.flush_latency, Percentile::P99)),
        ("flush_p999_ns", |_, row| latency(&row.flush_latency, Percentile::P999)),
        ("flush_p9999_ns", |_, row| latency(&row.flush_latency, Percentile::P9999)),
        ("flush_mean_ns", |_, row| rounded(row.flush_latency.mean_ns()?, 0)),
        ("mean_depth", |_, row| rounded(row.remarks.mean_depth?, 2)),
        ("steady_repeats", |_, row| plain(row.remarks.steady?.reached)),
        ("steady_iops", |_, row| rounded(row.remarks.steady?.iops?, 0)),
        ("longest_stall_ns", |_, row| {
            plain(row.remarks.longest_stall?.ms.saturating_mul(1_000_000))
        }),
        ("shared_cpu", |_, row| plain(row.remarks.shares_cpu)),
        ("remarks", |run, row| Some(remarks::in_words(row, run))),
        ("assign", |_, row| plain(row.variant.assign)),
        ("host_pinned_bytes", |_, row| rounded(row.host.as_ref()?.peak_pinned_bytes.mean(), 0)),
        ("vm_start_ns", |_, row| rounded(row.host.as_ref()?.vm_start_ns, 0)),
        ("exits_per_io", |_, row| rounded(row.host.as_ref()?.exits_per_io?, 4)),
        ("traps_per_io", |_, row| rounded(row.host.as_ref()?.userspace_exits_per_io?, 4)),
        ("host_pin_calls_per_io", |_, row| rounded(row.host.as_ref()?.pin_calls_per_io?, 4)),
        ("host_cpu_ns_per_io", |_, row| rounded(row.host.as_ref()?.cpu_ns_per_io?, 0)),
        ("blank_read_share", |_, row| rounded(row.remarks.blank_reads.share()?, 2)),
        ("kernel_queues", |_, row| plain(row.remarks.kernel_queues?)),
        ("useful_cpu_ns_per_io", |_, row| rounded(row.useful_cpu_ns_per_io.as_ref()?.mean(), 0)),
        ("traced_maps_per_io", |_, row| rounded(row.events.maps?, 4)),
        ("traced_unmaps_per_io", |_, row| rounded(row.events.unmaps?, 4)),
        ("invalidations_per_io", |_, row| rounded(row.events.invalidations?, 4)),
        ("bounces_per_io", |_, row| rounded(row.events.bounces?, 4)),
        ("iotlb_lookups_per_io", |_, row| rounded(row.events.iotlb_lookups?, 4)),
        ("host_page_size", |_, row| plain(row.host.as_ref()?.page_size?)),
    ]
}

fn miss_cost(run: &RunRecord, probe: &Probe) -> Option<Estimate> {
    probe.iotlb(&run.probes).filter(|iotlb| iotlb.step.is_some()).map(|iotlb| iotlb.extra_ns)
}

pub(super) fn probes(run: &RunRecord) -> Result<String> {
    let columns: &[CsvColumn<(&Probe, &ProbePoint)>] = &[
        ("emulated", |run, _| emulated(run)),
        ("mode", |_, (probe, _)| plain(probe.mode)),
        ("page_size", |_, (probe, _)| plain(probe.page_size)),
        ("pages", |_, (_, point)| plain(point.pages)),
        ("lat_p50_ns", |_, (_, point)| rounded(point.typical_ns()?, 0)),
        ("repeats", |_, (_, point)| plain(point.latency_ns.len())),
        ("iotlb_misses_per_io", |_, (_, point)| rounded(point.misses_per_io?, 4)),
        ("entries", |run, (probe, _)| plain(probe.iotlb(&run.probes)?.entries()?)),
        ("miss_cost_ns", |run, (probe, _)| rounded(miss_cost(run, probe)?.value, 0)),
        ("miss_cost_low_ns", |run, (probe, _)| rounded(miss_cost(run, probe)?.interval?.0, 0)),
        ("miss_cost_high_ns", |run, (probe, _)| rounded(probe.iotlb(&run.probes)?.most_ns()?, 0)),
        ("extra_ns", |_, (probe, point)| {
            rounded(probe.curve().find(|it| it.0 == point.pages)?.1.value, 1)
        }),
        ("base_iotlb_misses_per_io", |_, (_, point)| rounded(point.base_misses_per_io?, 4)),
    ];
    let sound = run.probes.iter().filter(|probe| probe.problem.is_none());
    let points = sound.flat_map(|probe| probe.points.iter().map(move |point| (probe, point)));
    write(run, columns, &points.collect::<Vec<_>>())
}
