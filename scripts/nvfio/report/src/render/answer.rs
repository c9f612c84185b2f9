//! What a run found, question by question.

use super::effect::Paragraph;
use super::summary::Summary;
use crate::format::question::Question;
use crate::text;

/// The table has the rest.
const MOST_STATEMENTS: usize = 5;

impl Summary<'_> {
    /// A paragraph for each question that the run can answer, or in a study should have.
    pub(super) fn answer(&self) -> Vec<Paragraph> {
        let paragraph = |question: Question| {
            let mut sentences = match question {
                Question::PageSize => self.page_advice(),
                Question::Reach => {
                    self.probe_findings().into_iter().chain(self.reaches_in_words()).collect()
                }
                Question::Copy => Vec::from_iter(self.crossover_in_words()),
                Question::Mapping => self.mapping_in_words(),
                _ => Vec::new(),
            };
            for statement in self.statements(question).into_iter().take(MOST_STATEMENTS) {
                if !sentences.contains(&statement.text) {
                    sentences.push(statement.text);
                }
            }
            if sentences.is_empty() {
                sentences.extend(self.excuse(question));
            }
            if question == Question::Domain {
                sentences.extend(self.domains_in_words());
            }
            let text = Some(sentences.join(" ")).filter(|text| !text.is_empty())?;
            Some(Paragraph { heading: question.heading(), text })
        };
        let rate = self.saturation_in_words().into_iter().chain(self.highest_rate());
        let rate = rate.reduce(|a, b| format!("{a} {b}"));
        let answer: Vec<_> = (Question::ALL.into_iter().filter_map(paragraph))
            .chain(self.hosts_in_words())
            .chain(self.counts_in_words())
            .chain(rate.map(|text| Paragraph { heading: "The highest rate", text }))
            .chain(self.other_questions())
            .collect();
        let nothing =
            if self.rows.is_empty() { "Nothing was measured." } else { "No rate can be given." };
        let nothing = Paragraph { heading: "No answer", text: nothing.into() };
        if answer.is_empty() { vec![nothing] } else { answer }
    }

    pub(super) fn highest_rate(&self) -> Option<String> {
        if self.run.study.is_some() {
            return self.limit_in_words();
        }
        let rates = self.rows.iter().filter_map(|row| Some((row.mean_iops()?, row)));
        let (iops, row) = rates.filter(|_| !self.run.counted).max_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(format!("The highest rate is {} IOPS, with {}.", text::count(iops), self.name(row)))
    }
}
