//! Finds, by bisection, the span at which each page size outgrows the IOTLB.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};

use nvfio_report::{CellPair, Contrast, Criteria, Question, Reach, Settings, Study};

use super::cells::{Cells, Choice, Limits, Rounds, power_above};

/// The longest that one lap over the buffers may take, in seconds.
const LONGEST_LAP: f64 = 2.0;
/// A wrong turn costs only time and precision: the answer rests on the contrasts at the end.
const RISK_OF_A_TURN: f64 = 0.1;
const ROUNDS_AT_A_TIME: usize = 3;
const MOST_ROUNDS: usize = 9;
/// A size with fewer pages than this within the limit is not searched.
const FEWEST_PAGES: u64 = 8;

/// Does nothing until a page size has been seen to lose, since a miss then costs nothing measurable.
pub(super) fn search(
    study: &mut Study,
    cells: &mut Cells,
    limits: Limits,
    criteria: Criteria,
) -> Choice {
    let Some(search) = Search::new(study, cells, limits, criteria) else { return Continue(()) };
    for (index, &page_size) in search.page_sizes.iter().enumerate() {
        if index == study.reaches.len() {
            let reach = Reach { page_size, fits: None, outgrows: None, trying: None };
            study.reaches.push(Reach { trying: search.next_pair(&reach, cells), ..reach });
        }
        let reach = &mut study.reaches[index];
        while let Some(pair) = reach.trying {
            let outgrows = search.outgrows(pair, cells)?;
            if let Some(outgrows) = outgrows {
                *if outgrows { &mut reach.outgrows } else { &mut reach.fits } = Some(pair);
            }
            reach.trying = outgrows.and_then(|_| search.next_pair(reach, cells));
            if reach.trying.is_none() {
                let sides = [reach.fits, reach.outgrows].into_iter().flatten();
                study
                    .contrasts
                    .extend(sides.map(|pair| Contrast { question: Question::Reach, pair }));
            }
        }
    }
    Continue(())
}

struct Search {
    /// The cell that lost most.
    loser: Settings,
    /// Of one of its threads.
    iops: f64,
    /// A ratio below this is nearer to that loss than to none.
    threshold: f64,
    /// Rising.
    page_sizes: Vec<u64>,
    limits: Limits,
}

impl Search {
    fn new(study: &Study, cells: &Cells, limits: Limits, criteria: Criteria) -> Option<Self> {
        let steps = || study.contrasts.iter().filter(|it| it.question == Question::PageSize);
        // A search that has begun goes on at its depth.
        let begun = study.reaches.iter().find_map(|it| it.trying.or(it.fits).or(it.outgrows));
        let losses = steps().filter_map(|Contrast { pair, .. }| {
            let effect = cells.effect(*pair, criteria)?;
            let has_depth =
                |it: CellPair| cells.settings(it.cell).iodepth == cells.settings(pair.cell).iodepth;
            begun.map_or(effect.is_loss(), has_depth).then_some((effect.ratio.value, pair.cell))
        });
        let (ratio, cell) = losses.min_by(|a, b| a.0.total_cmp(&b.0))?;
        let sides = steps().flat_map(|contrast| [contrast.pair.cell, contrast.pair.base]);
        let page_sizes: BTreeSet<_> = sides.filter_map(|it| cells.settings(it).page_size).collect();
        Some(Self {
            loser: cells.settings(cell).clone(),
            iops: cells.0[cell].rates.median()? / f64::from(limits.threads),
            threshold: ratio.sqrt(),
            page_sizes: page_sizes.into_iter().collect(),
            limits,
        })
    }

    /// The span in the middle of those that are still open, with its base.
    ///
    /// The smallest pages are compared with the next size. The others get a page for each buffer,
    /// which alone makes every I/O miss, and are compared with as many buffers side by side.
    fn next_pair(&self, reach: &Reach, cells: &mut Cells) -> Option<CellPair> {
        let Limits { stride, largest_span, runtime, .. } = self.limits;
        let is_smallest = reach.page_size == self.page_sizes[0];
        let apart = if is_smallest { stride } else { stride.next_multiple_of(reach.page_size) };
        let depth = u64::from(self.loser.iodepth.unwrap_or(1));
        let most = largest_span.min(power_above(self.iops * LONGEST_LAP * apart as f64));
        let exponent = |pair: CellPair| Some(cells.settings(pair.cell).span?.ilog2());
        let least = power_above((depth * apart) as f64).ilog2();
        let low = reach.fits.and_then(exponent).map_or(least, |fits| fits + 1);
        let high = reach.outgrows.and_then(exponent).map_or(most.ilog2(), |outgrows| outgrows - 1);
        if low > high || most / reach.page_size < FEWEST_PAGES {
            return None;
        }
        let span = 1u64 << low.midpoint(high);
        let buffers = span / apart;
        let mut base =
            Settings { page_size: Some(reach.page_size), span: Some(span), ..self.loser.clone() };
        // The first lap misses on every page, whatever the IOTLB's size.
        let lap = buffers as f64 / self.iops;
        if lap > runtime.as_secs_f64() / 32.0 {
            base.options.insert("ramp_time".into(), format!("{}ms", power_above(lap * 1100.0)));
        }
        let mut subject = base.clone();
        if is_smallest {
            base.page_size = self.page_sizes.get(1).copied();
        } else {
            subject.options.insert("dma_stride".into(), apart.to_string());
            base.span = Some(buffers * stride);
        }
        Some(cells.pair(subject, base))
    }

    /// `None` if the pair cannot run.
    fn outgrows(&self, pair: CellPair, cells: &Cells) -> Choice<Option<bool>> {
        if !cells.are_usable(pair) {
            return Continue(None);
        }
        let effect = cells.effect(pair, Criteria { risk: RISK_OF_A_TURN, margin: 0.0 });
        let rounds = effect.map_or(0, |effect| effect.rounds);
        let is_clear = |(low, high): (f64, f64)| !(low..=high).contains(&self.threshold);
        let median = |cell: usize| cells.0[cell].rates.median();
        match effect.filter(|_| rounds >= ROUNDS_AT_A_TIME).map(|effect| effect.ratio) {
            Some(ratio) if ratio.interval.is_some_and(is_clear) => {
                Continue(Some(ratio.value < self.threshold))
            }
            // Wild runs have kept the interval wide, and the medians are the least moved by them.
            Some(_) if rounds >= MOST_ROUNDS => {
                let medians = median(pair.cell).zip(median(pair.base));
                Continue(medians.map(|(subject, base)| subject / base < self.threshold))
            }
            _ => {
                let count = ROUNDS_AT_A_TIME - rounds % ROUNDS_AT_A_TIME;
                Break(Rounds { cells: vec![pair.cell, pair.base], count })
            }
        }
    }
}
