//! What the kernel and the IOMMU counted.

use super::summary::Summary;
use super::table::Table;
use crate::analysis::rows::Row;
use crate::format::cell::EventCounts;
use crate::text;

pub(super) const KEY: &str = "These are counts per I/O, from a short run of each cell that was not \
    timed. The first four come from the kernel's tracepoints, which count each contiguous piece of a \
    buffer, and those of other devices too. A bounce is a copy through the kernel's own \
    pool. The IOTLB's figures come from the IOMMU's counters, and nvfio's use of those is untried on hardware.";

impl Summary<'_> {
    pub(super) fn events_table(&self) -> Table {
        let is_counted = |row: &&Row| row.events.maps.or(row.events.iotlb_lookups).is_some();
        let rows = Vec::from_iter(self.rows.iter().filter(is_counted));
        let column = |count: fn(&EventCounts) -> Option<f64>| {
            move |row: &&Row| Some(format!("{:.3}", count(&row.events)?))
        };
        self.labelled(&rows, |row| row)
            .figure("maps", column(|it| it.maps))
            .figure("unmaps", column(|it| it.unmaps))
            .figure("invalidations", column(|it| it.invalidations))
            .figure("bounces", column(|it| it.bounces))
            .figure("IOTLB lookups", column(|it| it.iotlb_lookups))
            .figure("IOTLB misses", column(|it| it.iotlb_misses))
            .build()
    }

    /// What the kernel did for an I/O in each translating domain.
    pub(super) fn domains_in_words(&self) -> Vec<String> {
        let sentence = |domain: &str| {
            let mut rows =
                self.rows.iter().filter(|row| row.variant.domain.as_deref() == Some(domain));
            let row = rows.find(|row| row.events.maps.is_some())?;
            let EventCounts { maps, unmaps, invalidations, bounces, .. } = row.events;
            let counts = [
                (maps, "maps"),
                (unmaps, "unmaps"),
                (invalidations, "invalidations"),
                (bounces.filter(|&count| count >= 0.005), "bounces"),
            ];
            let counts = counts
                .into_iter()
                .filter_map(|(count, name)| Some(format!("{:.2} {name}", count?)));
            Some(format!("An I/O with {} took {}.", self.name(row), text::listed(counts)))
        };
        ["strict", "lazy"].into_iter().filter_map(sentence).collect()
    }
}
