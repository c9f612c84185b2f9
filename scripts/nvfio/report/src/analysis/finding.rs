//! One answer to a question: a subject, its base, a metric, and what was found. Sweeps and studies
//! both come to a list of these.

use super::labels::Variant;
use crate::format::cell::Settings;
use crate::format::metric::Metric;
use crate::format::question::Question;
use crate::paired::{Effect, Outcome};

/// How much of a subject's work a finding is about.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Coverage {
    /// One cell, with no finding that sums it up.
    Cell,
    /// Several cells together, each of which is a `Part`.
    Overall,
    Part,
}

pub(crate) struct Finding<'a> {
    pub(crate) question: Question,
    pub(crate) metric: Metric,
    /// The work is judged by this metric first.
    pub(crate) is_main: bool,
    pub(crate) subject: (&'a Settings, Variant),
    pub(crate) base: (&'a Settings, Variant),
    pub(crate) coverage: Coverage,
    /// What sets its work apart from that of the subject's other findings, such as `depth 4`.
    pub(crate) case: String,
    /// `None` before its first round.
    pub(crate) effect: Option<Effect>,
}

impl Finding<'_> {
    pub(crate) fn outcome(&self) -> Outcome {
        self.effect.map_or(Outcome::Unknown, |effect| effect.outcome())
    }

    pub(crate) fn differs(&self) -> bool {
        self.outcome() == Outcome::Differs
    }

    pub(crate) fn is_loss(&self) -> bool {
        self.effect.is_some_and(|effect| effect.is_loss())
    }

    /// The logarithm of its ratio, signed so that more is worse.
    pub(crate) fn loss(&self) -> f64 {
        self.effect.map_or(0.0, |effect| effect.ratio.value.ln() * self.metric.sign())
    }
}
