//! What the IOTLB probe found, as sentences and as a table.

use super::summary::Summary;
use super::table::Table;
use crate::analysis::iotlb::IotlbEstimate;
use crate::analysis::page_size::iotlbs;
use crate::format::probe::Probe;
use crate::text;

/// Stands in for a write that was not measured. Würth (2024) found this on both of his drives.
const TYPICAL_WRITE_NS: f64 = 7200.0;

pub(super) const KEY: &str = "The IOTLB is the IOMMU's cache of addresses, with an entry for each page. \
    Once a job's buffers lie on more pages than that, each I/O misses it and takes longer.";

pub(super) fn pages(size: u64) -> String {
    format!("{} pages", text::memory(size as f64))
}

impl Probe {
    fn bytes(&self, pages: u64) -> String {
        text::memory(pages as f64 * self.page_size as f64)
    }

    /// The cost of a miss, as shares of a read and of a cached write.
    fn shares(&self, iotlb: &IotlbEstimate) -> Option<[String; 2]> {
        let own_write = self.points.last()?.typical_ns().filter(|_| self.written_bytes > 0);
        let cost = iotlb.step.map(|_| iotlb.extra_ns.value)?;
        let times =
            [self.read_ns?, own_write.map_or(TYPICAL_WRITE_NS, |with_miss| with_miss - cost)];
        Some(times.map(|time| format!("{:.1}%", 100.0 * cost / time)))
    }

    fn write_in_words(&self) -> &'static str {
        if self.written_bytes > 0 { "a cached write" } else { "a typical cached write" }
    }

    fn finding(&self, iotlb: &IotlbEstimate) -> String {
        let cost = text::time(iotlb.extra_ns.value);
        let range = iotlb.extra_ns.interval.map(|ends| <[f64; 2]>::from(ends).map(text::time));
        let range = range.map_or(String::new(), |[low, high]| format!(" ({low} to {high})"));
        let timed = match (iotlb.step, iotlb.entries(), iotlb.most_ns()) {
            (Some(step), entries, _) => {
                let size = entries.map_or("An unknown number of".into(), |count| count.to_string());
                let (fits, outgrows) = (step.fits, step.outgrows);
                format!(
                    "{size} entries, and a miss costs {cost}{range}. The step lies between {fits} and {outgrows} pages"
                )
            }
            (None, _, Some(most)) => {
                let (largest, most) = (iotlb.largest, text::time(most));
                format!(
                    "no step found from 1 to {largest} pages, where a miss costs at most {most}"
                )
            }
            (None, _, None) => "too few pairs to show a step".into(),
        };
        let counted = self.counted_step().map(|(fits, outgrows)| {
            format!(" By QEMU's exact count, misses set in between {fits} and {outgrows} pages.")
        });
        format!("{}: {timed}.{}", self.variant(), counted.unwrap_or_default())
    }
}

impl Summary<'_> {
    fn probes(&self) -> Vec<(&Probe, IotlbEstimate)> {
        self.run.probes.iter().filter_map(|it| Some((it, it.iotlb(&self.run.probes)?))).collect()
    }

    /// A sentence or two for each probe.
    pub(super) fn probe_findings(&self) -> Vec<String> {
        self.probes().iter().map(|(probe, iotlb)| probe.finding(iotlb)).collect()
    }

    /// How much buffer each page size up to `largest` serves without misses, as a clause.
    pub(super) fn reach_in_words(&self, largest: u64) -> Option<String> {
        let reach = |(probe, iotlb): (&Probe, IotlbEstimate)| {
            let (bound, count) = match (iotlb.entries(), iotlb.step) {
                (Some(entries), _) => ("", entries),
                (None, Some(step)) => ("less than ", step.outgrows),
                (None, None) => ("at least ", iotlb.is_precise().then_some(iotlb.largest)?),
            };
            Some(format!("{bound}{} on {}", probe.bytes(count), pages(probe.page_size)))
        };
        let all = iotlbs(self.run).into_iter().filter(|(probe, _)| probe.page_size <= largest);
        let all = Some(text::listed(all.filter_map(reach))).filter(|all| !all.is_empty())?;
        Some(format!("the IOMMU's address cache covers buffers of {all}"))
    }

    /// What a miss costs on the smallest pages that have a step.
    pub(super) fn miss_in_words(&self) -> Option<String> {
        let (probe, iotlb) =
            iotlbs(self.run).into_iter().find(|(_, iotlb)| iotlb.step.is_some())?;
        let shares = probe.shares(&iotlb).map(|[read, write]| {
            format!(", which is {read} of a read and {write} of {}", probe.write_in_words())
        });
        let (limit, cost) = (probe.bytes(iotlb.step?.outgrows), text::time(iotlb.extra_ns.value));
        Some(format!(
            "With {limit} of buffers or more on {}, the IOMMU adds {cost} to each I/O{}.",
            pages(probe.page_size),
            shares.unwrap_or_default()
        ))
    }

    /// How small a miss the probe of the smallest pages would have seen, as a clause.
    pub(super) fn bound_in_words(&self) -> Option<String> {
        let (probe, iotlb) =
            iotlbs(self.run).into_iter().next().filter(|it| it.1.step.is_none())?;
        let (span, most) = (probe.bytes(iotlb.largest), text::time(iotlb.most_ns()?));
        Some(format!(
            "with {span} of buffers, {} add at most {most} to an I/O",
            pages(probe.page_size)
        ))
    }

    pub(super) fn iotlb_table(&self) -> Table {
        let probes = self.probes();
        let write = probes.first().map_or("", |(probe, _)| probe.write_in_words());
        let cost = |iotlb: &IotlbEstimate| match iotlb.step {
            Some(_) => Some(text::time(iotlb.extra_ns.value)),
            None => Some(format!("at most {}", text::time(iotlb.most_ns()?))),
        };
        let interval = |iotlb: &IotlbEstimate| {
            let (low, high) = iotlb.step.and(iotlb.extra_ns.interval)?;
            Some(format!("{} to {}", text::time(low), text::time(high)))
        };
        Table::of(&probes)
            .label("IOTLB", |(probe, _)| probe.variant().to_string())
            .figure("entries", |(_, iotlb)| Some(iotlb.entries()?.to_string()))
            .figure("fits", |(probe, iotlb)| Some(probe.bytes(iotlb.step?.fits)))
            .figure("misses from", |(probe, iotlb)| Some(probe.bytes(iotlb.step?.outgrows)))
            .figure("tried up to", |(probe, iotlb)| Some(probe.bytes(iotlb.largest)))
            .figure("a miss", |(_, iotlb)| cost(iotlb))
            .figure("interval", |(_, iotlb)| interval(iotlb))
            .figure("of a read", |(probe, iotlb)| probe.shares(iotlb).map(|[read, _]| read))
            .figure(&format!("of {write}"), |(probe, iotlb)| {
                probe.shares(iotlb).map(|[_, write]| write)
            })
            .build()
    }
}
