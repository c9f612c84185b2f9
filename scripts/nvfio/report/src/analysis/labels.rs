//! The two halves of what a figure is about: the work that was asked for, and the way it was done.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::format::assign::Assign;
use crate::format::cell::{Mode, Settings};
use crate::format::fio::Direction;
use crate::text;

/// The way the work was done. Reports compare variants under one [`Condition`].
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct Variant {
    pub(crate) assign: Assign,
    pub(crate) mode: Mode,
    pub(crate) page_size: Option<u64>,
    /// `None` for `static`, and in the kernel.
    pub(crate) policy: Option<String>,
    pub(crate) sidecore: bool,
    /// `None` for `identity`, and outside the kernel.
    pub(crate) domain: Option<String>,
}

impl Variant {
    pub(crate) fn of(settings: &Settings) -> Self {
        Self {
            assign: settings.assign,
            mode: settings.mode,
            page_size: settings.page_size,
            policy: settings.policy.clone().filter(|policy| policy != "static"),
            sidecore: settings.sidecore,
            domain: settings.domain.clone().filter(|domain| domain != "identity"),
        }
    }

    /// The policy in a word or two.
    pub(crate) fn protection(&self) -> String {
        let sidecore = if self.sidecore { " + sidecore" } else { "" };
        format!("{}{sidecore}", self.policy.as_deref().unwrap_or("static"))
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = [
            self.assign.is_guest().then(|| self.assign.to_string()),
            Some(self.mode.to_string()),
            self.page_size.map(text::size),
            (self.policy.is_some() || self.sidecore).then(|| self.protection()),
            self.domain.as_ref().map(|domain| format!("{domain} domain")),
        ];
        f.write_str(&words.into_iter().flatten().collect::<Vec<_>>().join(" "))
    }
}

/// The work that was asked for. A chart clears the part that runs along its axis.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct Condition {
    pub(crate) workload: String,
    pub(crate) job: String,
    pub(crate) direction: Direction,
    pub(crate) bs: Option<BlockSize>,
    pub(crate) numjobs: Option<u32>,
    pub(crate) iodepth: Option<u32>,
    /// fio looked for a depth up to that, under `latency_target`.
    pub(crate) depth_is_limit: bool,
    pub(crate) span: Option<u64>,
    pub(crate) options: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum BlockSize {
    Bytes(u64),
    Mixed(String),
}

impl BlockSize {
    pub(crate) fn of(text: &str) -> Self {
        text.parse().map_or_else(|_| Self::Mixed(text.into()), Self::Bytes)
    }
}

impl Condition {
    /// Whether the two are alike but for span and options. Such conditions sort side by side.
    pub(crate) fn has_job_of(&self, other: &Self) -> bool {
        (&self.workload, &self.job, &self.bs) == (&other.workload, &other.job, &other.bs)
            && (self.direction, self.numjobs) == (other.direction, other.numjobs)
            && self.iodepth == other.iodepth
    }

    /// Whether `other` is this work with at most a span and options added. The kernel's engines
    /// have no span and not all options, so one of their cells stands beside several of ours.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        self.agrees_with(other)
            && self.span.is_some() <= other.span.is_some()
            && self.options.keys().all(|name| other.options.contains_key(name))
    }

    /// Whether the two differ only in what one of them has no setting for.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        let agree = |(name, value)| other.options.get(name).is_none_or(|theirs| theirs == value);
        self.has_job_of(other)
            && self.span.zip(other.span).is_none_or(|(ours, theirs)| ours == theirs)
            && self.options.iter().all(agree)
    }

    /// The I/O that the job does, in words.
    pub(crate) fn shape(&self) -> String {
        let parts = [
            ConditionField::Direction,
            ConditionField::BlockSize,
            ConditionField::Jobs,
            ConditionField::Depth,
        ];
        parts.iter().filter_map(|part| part.phrase(self)).collect::<Vec<_>>().join(", ")
    }

    fn part(&self, part: &ConditionField) -> Option<String> {
        match part {
            ConditionField::Workload => Some(self.workload.clone()),
            ConditionField::Job => Some(self.job.clone()),
            ConditionField::Direction => Some(self.direction.to_string()),
            ConditionField::BlockSize => self.bs.as_ref().map(|bs| match bs {
                BlockSize::Bytes(bytes) => text::size(*bytes),
                BlockSize::Mixed(sizes) => sizes.clone(),
            }),
            ConditionField::Jobs => self.numjobs.map(|jobs| jobs.to_string()),
            ConditionField::Depth => {
                let limit = if self.depth_is_limit { "up to " } else { "" };
                self.iodepth.map(|depth| format!("{limit}{depth}"))
            }
            ConditionField::Span => self.span.map(text::size),
            ConditionField::Option(name) => self.options.get(name).cloned(),
        }
    }
}

#[derive(Clone, Eq, Ord, PartialEq, PartialOrd)]
enum ConditionField {
    Workload,
    Job,
    Direction,
    BlockSize,
    Jobs,
    Depth,
    Span,
    Option(String),
}

impl ConditionField {
    fn name(&self) -> &str {
        match self {
            Self::Workload => "job file",
            Self::Job => "job",
            Self::Direction => "direction",
            Self::BlockSize => "bs",
            Self::Jobs => "jobs",
            Self::Depth => "depth",
            Self::Span => "span",
            Self::Option(name) => name,
        }
    }

    fn phrase(&self, condition: &Condition) -> Option<String> {
        let value = condition.part(self)?;
        Some(match self {
            Self::Workload | Self::Job | Self::Direction => value,
            Self::Jobs => text::plural(condition.numjobs? as usize, "job"),
            Self::Option(name) => format!("{name}={value}"),
            _ => format!("{} {value}", self.name()),
        })
    }
}

/// Names conditions by the parts in which they differ, and says the rest once.
pub(crate) struct Namer {
    varying: Vec<ConditionField>,
    /// What all conditions share.
    pub(crate) common: String,
}

impl Namer {
    /// A part that a condition lacks is taken not to apply to it.
    pub(crate) fn new<'a>(conditions: impl Iterator<Item = &'a Condition> + Clone) -> Self {
        Self::naming(conditions, |_| false)
    }

    /// Also names a part that one variant has under some conditions and lacks under others.
    pub(crate) fn of_variants(all: &[(&Variant, &Condition)]) -> Self {
        Self::naming(all.iter().map(|(_, condition)| *condition), |part| {
            let having = |has: bool| -> BTreeSet<_> {
                let these = all.iter().filter(|it| it.1.part(part).is_some() == has);
                these.map(|(variant, _)| variant).collect()
            };
            !having(true).is_disjoint(&having(false))
        })
    }

    fn naming<'a>(
        conditions: impl Iterator<Item = &'a Condition> + Clone,
        is_optional: impl Fn(&ConditionField) -> bool,
    ) -> Self {
        use ConditionField::{BlockSize, Depth, Direction, Job, Jobs, Span, Workload};
        let options = conditions.clone().flat_map(|condition| condition.options.keys().cloned());
        let fixed = [Workload, Job, Direction, BlockSize, Jobs, Depth, Span];
        let parts =
            fixed.into_iter().chain(options.map(ConditionField::Option)).collect::<BTreeSet<_>>();
        let distinct = |parts: &[ConditionField]| {
            let values =
                |c: &Condition| parts.iter().map(|part| c.part(part)).collect::<Option<Vec<_>>>();
            conditions.clone().filter_map(values).collect::<BTreeSet<_>>().len()
        };
        let varies = |part: &_| distinct(std::slice::from_ref(part)) > 1 || is_optional(part);
        let (mut varying, mut same): (Vec<_>, Vec<_>) = parts.into_iter().partition(varies);
        // A part says nothing more where another one settles it.
        for (implied, by) in [(Workload, Job), (Direction, ConditionField::Option("rw".into()))] {
            let alone = distinct(std::slice::from_ref(&by));
            if alone > 0 && distinct(&[implied.clone(), by]) == alone {
                varying.retain(|part| *part != implied);
                same.retain(|part| *part != implied);
            }
        }
        let phrase = |part: &ConditionField| {
            let phrase = conditions.clone().find_map(|condition| part.phrase(condition))?;
            Some(if *part == Job { format!("job {phrase}") } else { phrase })
        };
        Self { common: same.iter().filter_map(phrase).collect::<Vec<_>>().join(", "), varying }
    }

    /// Column headings for [`Self::value`].
    pub(crate) fn headings(&self) -> impl Iterator<Item = &str> {
        self.varying.iter().map(ConditionField::name)
    }

    pub(crate) fn value(&self, column: usize, condition: &Condition) -> String {
        condition.part(&self.varying[column]).unwrap_or_default()
    }

    /// Empty where nothing varies.
    pub(crate) fn name(&self, condition: &Condition) -> String {
        self.varying.iter().filter_map(|part| part.phrase(condition)).collect::<Vec<_>>().join(", ")
    }
}

/// A cell in words, whether or not it ran.
pub(crate) fn describe_cell(settings: &Settings, with_workload: bool) -> String {
    let axes = [
        Some(Variant::of(settings).to_string()),
        with_workload.then(|| settings.workload.clone()),
        settings.bs.map(|bs| format!("bs {}", text::size(bs))),
        settings.numjobs.map(|jobs| text::plural(jobs as usize, "job")),
        settings.iodepth.map(|depth| format!("depth {depth}")),
        settings.span.map(|span| format!("span {}", text::size(span))),
    ];
    let options = settings.options.iter().map(|(name, value)| format!("{name}={value}"));
    axes.into_iter().flatten().chain(options).collect::<Vec<_>>().join(", ")
}
