//! What mapping costs, what follows from that, and where copying costs less.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::iotlb::pages;
use super::summary::Summary;
use super::table::Table;
use crate::analysis::finding::Coverage;
use crate::analysis::labels::BlockSize;
use crate::analysis::mapping_cost::{self, CallCost, GIB, PinningEstimate, StrictEstimate};
use crate::format::cell::Problem;
use crate::format::mapping::{MappingTimes, PageSupply};
use crate::format::metric::Metric;
use crate::format::question::Question;
use crate::text;

const USUAL_GUEST: f64 = 64.0 * GIB;

pub(super) const KEY: &str = "One call takes its time per call, and its time per GiB in proportion to \
    its size. Both come from a line through calls of several sizes. Untouched memory is faulted in by \
    the map call. With several threads, the times are those of each thread. While the drive reads, the \
    calls are those of strict, and the estimates for strict come from them.";

fn pages_in_words(supply: PageSupply, page_size: u64) -> String {
    match supply {
        PageSupply::Ordinary => pages(page_size),
        PageSupply::Transparent => "transparent hugepages".into(),
        PageSupply::Reserved => format!("reserved {}", pages(page_size)),
    }
}

fn threads_in_words(times: &MappingTimes) -> String {
    match (times.case.threads, times.case.address_spaces) {
        (1, _) => "1".into(),
        (threads, 1) => format!("{threads} in one address space"),
        (threads, _) => format!("{threads} in separate ones"),
    }
}

impl Summary<'_> {
    fn mappings(&self) -> &[MappingTimes] {
        self.run.study.as_ref().map_or(&[], |study| &study.mappings)
    }

    fn pinning(&self) -> Vec<PinningEstimate> {
        mapping_cost::pinning(self.mappings(), self.rows, USUAL_GUEST)
    }

    fn strict(&self) -> Vec<StrictEstimate> {
        mapping_cost::strict(self.mappings(), self.rows)
    }

    pub(super) fn mapping_cost_table(&self) -> Table {
        let part = |call: usize, part: fn(CallCost) -> f64| {
            move |it: &MappingTimes| {
                let ns = part(it.costs()?[call]);
                Some(if ns > 0.0 { text::time(ns) } else { "below the noise".into() })
            }
        };
        Table::of(self.mappings())
            .label("mode", |it| {
                format!("{}{}", it.case.mode, if it.case.by_file { ", by file" } else { "" })
            })
            .label("pages", |it| pages_in_words(it.case.pages, it.page_size))
            .label("memory", |it| {
                if it.case.faulted_in { "faulted in" } else { "untouched" }.into()
            })
            .label("threads", threads_in_words)
            .label("drive", |it| if it.case.during_io { "reading" } else { "stopped" }.into())
            .figure("map per call", part(0, |it| it.per_call_ns))
            .figure("per GiB", part(0, |it| it.per_gib_ns))
            .figure("unmap per call", part(1, |it| it.per_call_ns))
            .figure("per GiB", part(1, |it| it.per_gib_ns))
            .label("remarks", |it| match &it.problem {
                Some(Problem::Skipped { reason, remedy }) => format!("{reason}. {remedy}"),
                Some(Problem::Failed { reason }) => reason.clone(),
                None => String::new(),
            })
            .build()
    }

    /// `mapping` and `estimates` of `answer.json`.
    pub(super) fn mapping_json(&self) -> [Value; 2] {
        let entry = |times: &MappingTimes| {
            let [map, unmap] = [0, 1].map(|call| Some(times.costs()?[call]));
            let case = times.case;
            json!({
                "mode": case.mode, "by_file": case.by_file, "pages": case.pages,
                "page_size": text::size(times.page_size), "faulted_in": case.faulted_in,
                "during_io": case.during_io, "threads": case.threads, "address_spaces": case.address_spaces,
                "map_ns_per_call": map.map(|it| it.per_call_ns), "map_ns_per_gib": map.map(|it| it.per_gib_ns),
                "unmap_ns_per_call": unmap.map(|it| it.per_call_ns),
                "unmap_ns_per_gib": unmap.map(|it| it.per_gib_ns), "problem": times.problem,
            })
        };
        let estimates = json!({"pinning": self.pinning(), "strict": self.strict()});
        [self.mappings().iter().map(entry).collect(), estimates]
    }

    pub(super) fn mapping_in_words(&self) -> Vec<String> {
        let small = self.mappings().iter().filter(|it| {
            it.case.pages == PageSupply::Ordinary && it.case.faulted_in && !it.case.by_file
        });
        let alone = small.clone().filter(|it| it.is_plain());
        let pairs = alone
            .clone()
            .filter_map(|it| Some(format!("{} in {}", text::time(it.calls_ns(1)?), it.case.mode)));
        let pairs = Some(text::listed(pairs)).filter(|list| !list.is_empty());
        let together = small.filter(|it| it.case.threads > 1).filter_map(|it| {
            let one = alone.clone().find(|one| one.case.mode == it.case.mode)?;
            let factor = text::digits(it.calls_ns(1)? / one.calls_ns(1)?);
            Some(format!(
                "{factor} times as long in {} with {}",
                it.case.mode,
                threads_in_words(it).replacen(" in ", " threads in ", 1)
            ))
        });
        let together = Some(text::listed(together)).filter(|list| !list.is_empty());
        let pairs =
            pairs.map(|list| format!("Mapping and unmapping one ordinary page takes {list}."));
        let together = together.map(|list| format!("That takes {list}."));
        pairs
            .into_iter()
            .chain(together)
            .chain(self.pinning_in_words())
            .chain(self.strict_in_words())
            .collect()
    }

    fn pinning_in_words(&self) -> Vec<String> {
        let (measured, usual): (Vec<_>, Vec<_>) =
            self.pinning().into_iter().partition(|it| it.measured_start_ns.is_some());
        let time = |it: &PinningEstimate| {
            format!("{} on {}", text::time(it.estimated_ns), pages_in_words(it.pages, it.page_size))
        };
        let usual = usual.first().map(|first| {
            let (size, times) =
                (text::memory(first.guest_bytes), text::listed(usual.iter().map(time)));
            format!("Pinning a guest of {size} takes an estimated {times}.")
        });
        let measured = measured.iter().filter_map(|it| {
            let (size, start) = (text::memory(it.guest_bytes), text::time(it.measured_start_ns?));
            Some(format!("For the guest of {size} that ran, the estimate is {}, of a measured start of {start}.", time(it)))
        });
        usual.into_iter().chain(measured).collect()
    }

    /// Only for the mode that has a measured cell, if one has.
    fn strict_in_words(&self) -> Option<String> {
        let all = self.strict();
        let mode = all.iter().find(|it| it.measured_iops.is_some()).or(all.first())?.mode;
        let each = all.iter().filter(|it| it.mode == mode).map(|it| {
            let measured =
                it.measured_iops.map(|iops| format!(" ({} measured)", text::count(iops)));
            format!(
                "{} IOPS at {}{}",
                text::count(it.most_iops),
                text::memory(it.bs as f64),
                measured.unwrap_or_default()
            )
        });
        Some(format!(
            "Under strict in {mode}, one core can reach an estimated {}.",
            text::listed(each)
        ))
    }

    /// A block size goes to the faster policy, or where neither is, to that which takes less CPU time.
    pub(super) fn crossover_in_words(&self) -> Option<String> {
        let mut does_copy_win = BTreeMap::<u64, Option<bool>>::new();
        let findings = self
            .findings
            .iter()
            .filter(|it| it.question == Question::Copy && it.coverage != Coverage::Overall);
        let (main, others): (Vec<_>, Vec<_>) = findings.partition(|it| it.is_main);
        for finding in
            main.into_iter().chain(others.into_iter().filter(|it| it.metric == Metric::Cpu))
        {
            let row = self.rows.iter().find(|row| row.settings == *finding.subject.0);
            if let Some(&BlockSize::Bytes(bytes)) = row.and_then(|row| row.condition.bs.as_ref()) {
                let winner = does_copy_win.entry(bytes).or_default();
                *winner = winner.or(finding.differs().then(|| !finding.is_loss()));
            }
        }
        let size = |(bytes, _): (&u64, _)| text::memory(*bytes as f64);
        let largest =
            does_copy_win.last_key_value().filter(|_| does_copy_win.len() > 1).map(size)?;
        let strict = does_copy_win.iter().find(|(_, it)| **it == Some(false));
        let below = does_copy_win.range(..strict.map_or(u64::MAX, |(bytes, _)| *bytes));
        let copy = below.rev().find(|(_, it)| **it == Some(true)).map(size);
        Some(match (copy, strict.map(size)) {
            (Some(copy), Some(strict)) => {
                format!("Copying wins at {copy}, and strict wins again at {strict}.")
            }
            (Some(copy), None) => format!(
                "Copying wins at {copy}, and strict was not shown to win at any size up to {largest}."
            ),
            (None, Some(strict)) => format!(
                "Strict wins at {strict}, and copying was not shown to win at a smaller size."
            ),
            (None, None) => {
                format!("Neither copying nor strict was shown to win at any size up to {largest}.")
            }
        })
    }
}
