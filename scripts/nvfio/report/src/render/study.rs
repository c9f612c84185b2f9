//! A study's findings as sentences, and as a table.

use super::effect::{self, EffectGroup, Paragraph};
use super::table::Table;
use crate::analysis::labels::Variant;
use crate::analysis::study::{Finding, Findings, PageSizeAnswer};
use crate::format::question::Question;
use crate::format::run::{Cell, Origin, Problem, Settings};
use crate::format::study::Reach;
use crate::paired::{FIRST_LOOK, Outcome};
use crate::text;

fn memory(bytes: u64) -> String {
    text::memory(bytes as f64)
}

/// The outcomes of `findings`, which are on one question and differ in their `case`.
fn outcomes(findings: &[&Finding], case: fn(&Finding) -> String) -> String {
    let measured = findings.iter().filter_map(|it| Some((case(it), it.effect?)));
    let clauses = findings[0].question.scale().clauses(&measured.collect::<Vec<_>>());
    let left = text::listed(findings.iter().filter(|it| it.effect.is_none()).map(|it| case(it)));
    let left = (!left.is_empty()).then(|| format!("nothing is measured yet {left}"));
    Vec::from_iter(clauses.into_iter().chain(left)).join("; ")
}

impl Finding<'_> {
    fn depth(&self) -> u32 {
        self.subject.iodepth.unwrap_or(1)
    }

    fn span(&self) -> String {
        memory(self.subject.span.unwrap_or(0))
    }

    /// `vfio 4k compared with vfio 2m`.
    fn sides(&self) -> String {
        let [subject, base] = [self.subject, self.base].map(Variant::of);
        match self.question {
            Question::Reach if subject == base => format!("{subject}, a page for each buffer"),
            _ => format!("{subject} compared with {base}"),
        }
    }

    fn conditions(&self) -> String {
        let span = self.subject.span.map(|span| format!(", span {}", text::size(span)));
        format!("depth {}{}", self.depth(), span.unwrap_or_default())
    }
}

impl Findings<'_> {
    pub(super) fn answer(&self) -> Vec<Paragraph> {
        let is_simulated = self.run.platform.origin() == Origin::Simulated;
        let paragraph = |question: Question| {
            let text = match question {
                Question::PageSize => self.page_size_in_words(),
                Question::Reach => Some(self.reaches_in_words()?),
                Question::Policy | Question::Domain => self.by_variant(question),
                Question::Assign => Some(self.guests_in_words()?),
                _ => self.by_depth(question),
            };
            let is_asked =
                !is_simulated || matches!(question, Question::PageSize | Question::Policy);
            let text = text.or_else(|| is_asked.then(|| self.excuse(question)))?;
            Some(Paragraph { heading: question.heading(), text })
        };
        let elsewhere = is_simulated.then(|| Paragraph {
            heading: "The other questions",
            text: "The simulator has no DMA and no kernel driver. Name a drive, or pass --vm."
                .into(),
        });
        let depth = self.saturation_in_words().map(|text| Paragraph { heading: "Depth", text });
        Question::ALL.into_iter().filter_map(paragraph).chain(depth).chain(elsewhere).collect()
    }

    /// A sentence for each pair of set-ups, with its outcome at each depth.
    fn by_depth(&self, question: Question) -> Option<String> {
        let mut findings: Vec<_> = self.on(question).collect();
        findings.sort_by_key(|finding| (finding.subject.page_size, finding.depth()));
        let sentence = |depths: &[&Finding]| {
            let span = depths[0].subject.span.map(|it| format!(", on {} of buffer", memory(it)));
            let outcomes = outcomes(depths, |it| format!("at depth {}", it.depth()));
            format!("For {}{}, {outcomes}.", depths[0].sides(), span.unwrap_or_default())
        };
        let sentences = findings.chunk_by(|a, b| a.sides() == b.sides()).map(sentence);
        sentences.reduce(|a, b| format!("{a} {b}"))
    }

    /// One sentence for all that is compared with one cell.
    fn by_variant(&self, question: Question) -> Option<String> {
        let first = self.on(question).next()?;
        let outcomes = outcomes(&Vec::from_iter(self.on(question)), |finding| {
            let Settings { policy, domain, .. } = finding.subject;
            format!("under {}", domain.as_ref().or(policy.as_ref()).map_or("", String::as_str))
        });
        let (variant, depth) = (Variant::of(first.base), first.depth());
        let base = question.names_of(&variant).1;
        Some(format!("For {variant} at depth {depth}, compared with {base}, {outcomes}."))
    }

    /// Nothing where KVM was not allowed.
    fn guests_in_words(&self) -> Option<String> {
        let Some(first) = self.on(Question::Assign).next() else {
            let was_asked = self.study.contrasts.iter().any(|it| it.question == Question::Assign);
            return was_asked.then(|| self.excuse(Question::Assign));
        };
        let findings = Vec::from_iter(self.on(Question::Assign));
        let outcomes = outcomes(&findings, |it| format!("for {}", Variant::of(it.subject)));
        let (base, depth) = (Variant::of(first.base), first.depth());
        Some(format!("Compared with {base} on bare metal at depth {depth}, {outcomes}."))
    }

    fn page_size_in_words(&self) -> Option<String> {
        let evidence = self.by_depth(Question::PageSize)?;
        let choice = match self.page_size() {
            Some(PageSizeAnswer::Any) => "Any page size will do.".into(),
            Some(PageSizeAnswer::Size(bytes)) => {
                format!("Use {} pages, the smallest that lose nothing measurable.", memory(bytes))
            }
            None => "The study could not tell.".into(),
        };
        Some(format!("{choice} {evidence}"))
    }

    /// Nothing where no page size was seen to lose, and none was seen not to.
    fn reaches_in_words(&self) -> Option<String> {
        let sentences = self.study.reaches.iter().map(|reach| self.reach_in_words(reach));
        match self.page_size() {
            Some(PageSizeAnswer::Any) => {
                let span = memory(self.on(Question::PageSize).find_map(|it| it.subject.span)?);
                let margin = text::percent(self.criteria.margin);
                Some(format!(
                    "With {span} of buffer, the page sizes are still alike within {margin}. The \
                     study did not try more."
                ))
            }
            answer => sentences.reduce(|a, b| format!("{a} {b}")).or_else(|| {
                answer.map(|_| "The study could not tell, since it has not got that far.".into())
            }),
        }
    }

    fn reach_in_words(&self, reach: &Reach) -> String {
        let pages = format!("{} pages", memory(reach.page_size));
        let sides = [reach.fits, reach.outgrows].map(|pair| self.at(pair));
        let tried: Vec<_> = sides.into_iter().flatten().collect();
        let Some(first) = tried.first().filter(|_| reach.trying.is_none()) else {
            return match reach.trying {
                Some(_) => format!("For {pages} it could not tell, as its search is unfinished."),
                None => format!("For {pages} it did not look, as that takes more memory."),
            };
        };
        let limit = match (self.bounds(reach).map(|span| span.map(memory)), sides) {
            ([Some(fits), Some(outgrows)], _) => {
                format!("{pages} outgrow the IOTLB between {fits} and {outgrows}")
            }
            ([None, Some(outgrows)], _) => format!("{pages} have outgrown the IOTLB by {outgrows}"),
            (_, [Some(fits), None]) => {
                format!("For {pages} it found no limit with up to {} of buffer", fits.span())
            }
            _ => format!("For {pages} it could not tell"),
        };
        let layout = match first.base.page_size.filter(|&base| base != reach.page_size) {
            Some(base) => format!("compared with {} pages", memory(base)),
            None => "with a page for each buffer compared with buffers side by side".into(),
        };
        let outcomes = outcomes(&tried, |it| format!("when the buffer has {}", it.span()));
        format!("{limit}. At depth {}, {layout}, {outcomes}.", first.depth())
    }

    /// The largest span that was shown to fit, and the smallest that was shown not to.
    pub(super) fn bounds(&self, reach: &Reach) -> [Option<u64>; 2] {
        let [fits, outgrows] = [reach.fits, reach.outgrows].map(|pair| self.at(pair));
        let loss = outgrows.and_then(|finding| finding.effect).filter(|effect| effect.is_loss());
        let keeps_up = |finding: &&Finding| {
            let least = finding.effect.and_then(|effect| effect.ratio.interval).map(|it| it.0);
            finding.outcome() == Outcome::Alike
                || least.zip(loss).is_some_and(|(least, loss)| least > loss.ratio.value)
        };
        [fits.filter(keeps_up), outgrows.filter(|_| loss.is_some())].map(|it| it?.subject.span)
    }

    fn saturation_in_words(&self) -> Option<String> {
        let saturation = self.study.saturation?;
        let (depth, deepest) = (saturation.depth, saturation.deepest);
        let iops = text::count(self.rates[saturation.cell].median()?);
        Some(if depth == deepest {
            format!(
                "The rate was still rising at depth {depth} ({iops} IOPS), the most that was tried."
            )
        } else {
            // Only this depth goes on being measured, and the machine's speed may change meanwhile.
            format!(
                "The drive, its link or the job's CPU is saturated at depth {depth}. In the first rounds, \
                 that came within a tenth of the highest rate at any depth up to {deepest}. Over \
                 the whole study it gave {iops} IOPS."
            )
        })
    }

    /// Why a question has no findings.
    fn excuse(&self, question: Question) -> String {
        let needed = self.run.cells.iter().filter(|cell| question.needs(&cell.settings));
        let obstacle = |cell: &Cell| {
            let name = Variant::of(&cell.settings);
            Some(match cell.problem.as_ref()? {
                Problem::Skipped { .. } => format!("{name} cannot run here: see its remedy below"),
                Problem::Failed { .. } => format!("{name} failed: see below"),
            })
        };
        // The domains are never tried where the kernel's engines cannot run at all.
        let kernel = self
            .run
            .cells
            .iter()
            .filter(|it| question == Question::Domain && Question::Kernel.needs(&it.settings));
        let obstacle =
            needed.chain(kernel).find_map(obstacle).filter(|_| self.study.saturation.is_some());
        format!(
            "The study could not tell, since {}.",
            obstacle.unwrap_or("it has not got that far".into())
        )
    }

    /// How long the open questions would keep it busy at the pace so far, in seconds.
    pub(super) fn time_needed(&self) -> Option<f64> {
        let stopping = self.run.stopping?;
        let spent = stopping.spent_ns as f64 / 1e9;
        let open = self.all.iter().filter(|finding| finding.outcome() == Outcome::Unknown);
        let rounds = |finding: &Finding| match finding.effect {
            Some(effect) => effect.rounds_needed().map_or(0, |needed| needed - effect.rounds),
            None => FIRST_LOOK,
        };
        let runs = 2 * open.map(rounds).sum::<usize>();
        let done = self.run.cells.iter().map(Cell::finished).sum::<usize>().max(1);
        let is_searching = self.study.contrasts.is_empty()
            || self.study.reaches.iter().any(|it| it.trying.is_some());
        let more =
            spent * runs as f64 / done as f64 + if is_searching { spent.max(60.0) } else { 0.0 };
        (more > 0.0).then_some(spent + more)
    }

    pub(super) fn effects(&self) -> Vec<EffectGroup> {
        let named =
            |it: &Finding| Some((format!("{}, {}", it.sides(), it.conditions()), it.effect?));
        let group = |question: Question| EffectGroup {
            title: question.heading().into(),
            scale: question.scale(),
            effects: self.on(question).filter_map(named).collect(),
        };
        Question::ALL.map(group).into()
    }

    pub(super) fn table(&self) -> Table {
        let iops = |cell: usize| self.rates[cell].median().map(text::count);
        Table::of(&self.all)
            .label("comparison", Finding::sides)
            .figure("depth", |it| Some(it.depth().to_string()))
            .figure("span", |it| it.subject.span.map(text::size))
            .figure("IOPS", |it| iops(it.pair.cell))
            .figure("base IOPS", |it| iops(it.pair.base))
            .figure("rounds", |it| Some(it.effect?.rounds.to_string()))
            .figure("effect", |it| Some(it.question.scale().format()(it.effect?.ratio.value)))
            .label("outcome", |it| {
                it.effect.as_ref().map_or("not measured".into(), effect::outcome)
            })
            .build()
    }
}
