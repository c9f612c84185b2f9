//! What a counted run found, in a few sentences.

use super::effect::Paragraph;
use super::summary::Summary;
use crate::analysis::rows::Row;
use crate::format::cell::Mode;
use crate::text;

/// More rows than this are given as a range.
const MOST_NAMED: usize = 6;

impl Summary<'_> {
    pub(super) fn counts_in_words(&self) -> Vec<Paragraph> {
        if !self.run.counted {
            return Vec::new();
        }
        let is_static = |row: &Row| row.variant.policy.is_none();
        let misses = self.each(|row| {
            let translates = matches!(row.variant.mode, Mode::Vfio | Mode::Iommufd);
            row.counts?.iotlb_misses.filter(|_| translates && is_static(row))
        });
        let instructions =
            self.each(|row| Some(row.counts?.instructions).filter(|_| is_static(row)));
        let has_policy_beside = |row: &Row| {
            let setting = |row: &Row| (row.variant.mode, row.variant.page_size);
            let is_beside =
                |it: &&Row| setting(it) == setting(row) && it.condition == row.condition;
            !self.rows.iter().filter(is_beside).all(is_static)
        };
        let calls = self.each(|row| {
            Some(row.mapping.as_ref()?.calls_per_io).filter(|_| has_policy_beside(row))
        });
        let lead = lead_over_the_kernel(&instructions).unwrap_or_default();
        let paragraphs = [
            ("IOTLB misses per I/O", self.list(&misses, 2)),
            ("Instructions per I/O", self.list(&instructions, 0).map(|list| list + &lead)),
            ("Map and unmap calls per I/O", self.list(&calls, 2)),
        ];
        let paragraph = |(heading, text): (_, Option<_>)| Some(Paragraph { heading, text: text? });
        paragraphs.into_iter().filter_map(paragraph).collect()
    }

    fn each(&self, count: impl Fn(&Row) -> Option<f64>) -> Vec<(f64, &Row)> {
        self.rows.iter().filter_map(|row| Some((count(row)?, row))).collect()
    }

    fn list(&self, counts: &[(f64, &Row)], decimals: usize) -> Option<String> {
        let one =
            |(count, row): &(f64, &Row)| format!("{count:.decimals$} with {}", self.name(row));
        let order = |a: &&(f64, _), b: &&(f64, _)| a.0.total_cmp(&b.0);
        let (least, most) = counts.iter().min_by(order).zip(counts.iter().max_by(order))?;
        let (none, some): (Vec<_>, Vec<_>) = counts.iter().partition(|(count, _)| *count < 0.005);
        Some(match counts.len() {
            _ if none.len() > 1 && (1..=MOST_NAMED).contains(&some.len()) => {
                let others = format!("0.00 with the other {}", none.len());
                format!("{}.", text::listed(some.into_iter().map(one).chain([others])))
            }
            ..=MOST_NAMED => format!("{}.", text::listed(counts.iter().map(one))),
            _ => format!("From {} to {}.", one(least), one(most)),
        })
    }
}

/// The smallest, where the engine and `io_uring` did the same work.
fn lead_over_the_kernel(instructions: &[(f64, &Row)]) -> Option<String> {
    let kernel = instructions.iter().filter(|(_, row)| row.variant.mode.is_kernel());
    let leads = kernel.flat_map(|&(theirs, base)| {
        let ours = instructions.iter().filter(move |(_, row)| {
            !row.variant.mode.is_kernel() && row.condition.agrees_with(&base.condition)
        });
        ours.map(move |(ours, _)| theirs / ours)
    });
    let least = leads.reduce(f64::min)?;
    Some(format!(" The kernel's engines take at least {least:.1} times as many as ours."))
}
