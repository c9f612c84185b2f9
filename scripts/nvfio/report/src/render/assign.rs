//! The ways of giving a guest a drive, beside bare metal and the papers.

use std::collections::BTreeMap;

use super::effect::Paragraph;
use super::iotlb::pages;
use super::summary::Summary;
use super::table::Table;
use crate::analysis::host::HostFigures;
use crate::analysis::labels::Variant;
use crate::analysis::rows::Row;
use crate::format::assign::Assign;
use crate::format::question::Question;
use crate::text;

pub(super) const EXPLANATION: &str = "An exit is the guest's CPU stopping for its host, and a trap \
    is an exit that reaches QEMU. The figures per I/O are those of the whole cell while its jobs ran, \
    and pinned is the most at any time. Host CPU is that of QEMU and nvfio lend outside the guest. On bare metal, \
    pinned is the engine's buffers. The papers' shares of unprotected throughput are those of Amit, \
    Ben-Yehuda, Tsafrir and Schuster (vIOMMU, 2011, on 10 GbE), and for tracked of Tian, Zhang, \
    Kang, Zhao and Dong (coIOMMU).";

/// In percent, where a paper measured the like.
fn papers_share(variant: &Variant) -> Option<u8> {
    let [strict, deferred, optimistic] = match (variant.assign, variant.sidecore) {
        (Assign::None, false) => [43, 91, 100],
        (Assign::Viommu, false) => [10, 11, 82],
        (Assign::Lent, true) => [30, 49, 100],
        (Assign::Lent, false) => return (variant.policy.as_ref()? == "tracked").then_some(100),
        _ => return None,
    };
    match (variant.policy.as_deref(), variant.domain.as_deref()) {
        (Some("strict"), _) | (_, Some("strict")) => Some(strict),
        (Some("deferred"), _) | (_, Some("lazy")) => Some(deferred),
        (Some("optimistic"), _) => Some(optimistic),
        _ => None,
    }
}

impl Summary<'_> {
    /// Empty unless some cell ran in a guest.
    pub(super) fn assign_table(&self) -> Table {
        if self.rows.iter().all(|row| row.host.is_none()) {
            return Table::default();
        }
        let share = |row: &Row| {
            let own =
                if row.variant.assign.is_guest() { Question::Assign } else { Question::Policy };
            let comparison = self.comparisons.iter().find(|it| it.question == own)?;
            Some(text::share(comparison.effect(row)?.ratio.value))
        };
        let pinned = |row: &Row| match &row.host {
            Some(host) => Some(host.peak_pinned_bytes.mean()),
            None => Some(row.mapping.as_ref()?.peak_pinned_bytes.mean()),
        };
        let per_io = |count: fn(&HostFigures) -> Option<f64>| {
            move |row: &Row| Some(format!("{:.3}", count(row.host.as_ref()?)?))
        };
        self.labelled(self.rows, |row| row)
            .figure("IOPS", |row| row.mean_iops().map(text::count))
            .figure("of bare metal", share)
            .figure("in the papers", |row| Some(format!("{}%", papers_share(&row.variant)?)))
            .figure("pinned", |row| pinned(row).map(text::memory))
            .figure("exits per I/O", per_io(|host| host.exits_per_io))
            .figure("traps per I/O", per_io(|host| host.userspace_exits_per_io))
            .figure("pin calls per I/O", per_io(|host| host.pin_calls_per_io))
            .figure("host CPU per I/O", |row| row.host.as_ref()?.cpu_ns_per_io.map(text::time))
            .figure("host's pages", |row| row.host.as_ref()?.page_size.map(text::size))
            .figure("guest's start", |row| Some(text::time(row.host.as_ref()?.vm_start_ns)))
            .build()
    }

    /// The memory and the start of each way.
    pub(super) fn hosts_in_words(&self) -> Option<Paragraph> {
        let mut ways = BTreeMap::<_, Vec<_>>::new();
        for (row, host) in self.rows.iter().filter_map(|row| Some((row, row.host.as_ref()?))) {
            ways.entry((row.variant.assign, host.page_size)).or_default().push(host);
        }
        let way = |((assign, page_size), hosts): ((Assign, Option<u64>), Vec<&HostFigures>)| {
            let on_pages = page_size.map_or(String::new(), |size| format!(" on {}", pages(size)));
            let range = |figure: fn(&HostFigures) -> f64, words: fn(f64) -> String| {
                let values = || hosts.iter().map(|host| figure(host));
                let [least, most] =
                    [values().reduce(f64::min)?, values().reduce(f64::max)?].map(words);
                Some(if least == most { least } else { format!("{least} to {most}") })
            };
            Some(format!(
                "Under {assign} the host pinned {} of the guest's {}{on_pages}, which started in {}.",
                range(|host| host.peak_pinned_bytes.mean(), text::memory)?,
                range(|host| host.guest_memory_bytes, text::memory)?,
                range(|host| host.vm_start_ns, text::time)?
            ))
        };
        let sentences = ways.into_iter().filter_map(way);
        let text = sentences.reduce(|all, next| format!("{all} {next}"))?;
        Some(Paragraph { heading: "What a guest costs its host", text })
    }
}
