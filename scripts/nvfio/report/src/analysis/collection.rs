//! The figures of many result folders. Only one folder is in memory at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Result, ensure};

use super::labels::{Namer, Variant};
use super::metrics::{Reading, Subject};
use crate::format::cell::Problem;
use crate::format::folder::Results;
use crate::format::metric::Metric;
use crate::format::run::{DriveRecord, Origin, RunRecord};
use crate::text;

/// The one fact in which any two machines differ.
pub(crate) const SERIAL: &str = "Drive serial";

/// What is kept of a folder, beside its figures.
pub(crate) struct Member {
    pub(crate) name: String,
    pub(crate) started: String,
    pub(crate) label: Option<String>,
    pub(crate) origin: Origin,
    pub(crate) has_blank_reads: bool,
    /// By name. A drive's address is none, so that it may differ between machines.
    pub(crate) facts: BTreeMap<String, String>,
    /// What went wrong or is missing, in words.
    pub(crate) troubles: Vec<String>,
}

/// One figure in one folder.
pub(crate) struct FolderValue {
    /// An index into the members.
    pub(crate) member: usize,
    pub(crate) reading: Reading,
    pub(crate) value: f64,
    pub(crate) repeats: usize,
}

/// One figure in every folder that has it, in the order of the members.
pub(crate) struct FigureSeries {
    pub(crate) variant: Variant,
    pub(crate) points: Vec<FolderValue>,
}

impl FigureSeries {
    /// Whether noise, or anything else, has moved it.
    pub(crate) fn varies(&self) -> bool {
        self.points.iter().any(|point| point.value != self.points[0].value)
    }
}

pub(crate) type Key = (Metric, Subject);

#[derive(Default)]
pub(crate) struct Collection {
    pub(crate) members: Vec<Member>,
    pub(crate) series: BTreeMap<Key, FigureSeries>,
    pub(crate) is_counted: bool,
}

impl Collection {
    pub(crate) fn add(&mut self, name: String, results: &Results) -> Result<()> {
        let run = &results.run;
        ensure!(
            self.members.is_empty() || run.counted == self.is_counted,
            "only one of {} and {name} was made with --count: name folders of one kind",
            self.members[0].name
        );
        self.is_counted = run.counted;
        let (mut errors, mut withheld) = (0.0, 0);
        for (subject, readings) in results.readings() {
            for (metric, reading) in readings.by_metric {
                match reading.typical() {
                    None => withheld += 1,
                    Some(count) if metric == Metric::Errors => {
                        errors += count * readings.repeats as f64;
                    }
                    Some(value) if (0.0..f64::INFINITY).contains(&value) => {
                        let (variant, points) = (readings.variant.clone(), Vec::new());
                        let series = self.series.entry((metric, subject.clone()));
                        let (member, repeats) = (self.members.len(), readings.repeats);
                        let point = FolderValue { member, reading, value, repeats };
                        series.or_insert(FigureSeries { variant, points }).points.push(point);
                    }
                    Some(_) => {}
                }
            }
        }
        self.members.push(Member {
            name,
            started: run.started.clone(),
            label: run.label.clone(),
            origin: run.platform.origin(),
            has_blank_reads: results.blank_reads().is_some(),
            facts: facts(run),
            troubles: troubles(run, errors, withheld),
        });
        Ok(())
    }

    /// Folders that began in the same second keep their order.
    pub(crate) fn sort_by_start(&mut self) {
        let mut members: Vec<_> =
            std::mem::take(&mut self.members).into_iter().enumerate().collect();
        members.sort_by(|(_, a), (_, b)| a.started.cmp(&b.started));
        let mut places = vec![0; members.len()];
        for (place, (was, member)) in members.into_iter().enumerate() {
            places[was] = place;
            self.members.push(member);
        }
        for FigureSeries { points, .. } in self.series.values_mut() {
            points.iter_mut().for_each(|point| point.member = places[point.member]);
            points.sort_by_key(|point| point.member);
        }
    }

    pub(crate) fn namer(&self) -> Namer {
        let all =
            self.series.iter().map(|((_, subject), series)| (&series.variant, &subject.condition));
        Namer::of_variants(&Vec::from_iter(all))
    }

    pub(crate) fn origins(&self) -> BTreeSet<Origin> {
        self.members.iter().map(|member| member.origin).collect()
    }
}

impl Member {
    /// Each fact that is otherwise in `other`, with its value there and here.
    pub(crate) fn differences_from<'a>(&'a self, other: &'a Self) -> Vec<[&'a str; 3]> {
        let difference = |(name, here): (&'a String, &'a String)| {
            // A run may not have been able to read a fact.
            let there = other.facts.get(name).filter(|there| *there != here)?;
            Some([name, there, here].map(String::as_str))
        };
        self.facts.iter().filter_map(difference).collect()
    }
}

fn facts(run: &RunRecord) -> BTreeMap<String, String> {
    let of_drives = |name: &str, fact: fn(&DriveRecord) -> Option<String>| {
        let values: BTreeSet<_> = run.platform.drives.iter().filter_map(fact).collect();
        (!values.is_empty()).then(|| (name.into(), Vec::from_iter(values).join(" and ")))
    };
    let drives = [
        Some(("Drives".into(), run.platform.drives_in_words())),
        of_drives(SERIAL, |drive| Some(drive.serial.clone())),
        of_drives("Firmware", |drive| Some(drive.firmware.clone())),
        of_drives("Block size", |drive| drive.block_size.map(text::size)),
        of_drives("PCIe link", |drive| Some(drive.link?.to_string())),
        of_drives("Drive settings", |drive| {
            Some(drive.settings.join(", ")).filter(|it| !it.is_empty())
        }),
    ];
    let job_files = run.workloads.iter().map(|file| {
        let mut hasher = DefaultHasher::new();
        file.text.hash(&mut hasher);
        (format!("Job file {}", file.name), format!("checksum {:06x}", hasher.finish() >> 40))
    });
    run.platform.machine_facts().chain(drives.into_iter().flatten()).chain(job_files).collect()
}

fn troubles(run: &RunRecord, errors: f64, withheld: usize) -> Vec<String> {
    let (mut failed, mut skipped, mut unfinished) = (0, 0, 0);
    for cell in &run.cells {
        match cell.problem {
            Some(Problem::Failed { .. }) => failed += 1,
            Some(Problem::Skipped { .. }) => skipped += 1,
            None => unfinished += usize::from(cell.finished < run.repeats_due()),
        }
    }
    let counts = [
        (failed, "failed cell"),
        (skipped, "skipped cell"),
        (unfinished, "unfinished cell"),
        (withheld, "withheld figure"),
    ];
    let counts = counts.into_iter().filter(|(count, _)| *count > 0);
    let errors = (errors > 0.0).then(|| format!("I/O errors: {errors:.0}"));
    let is_probe = run.cells.is_empty().then(|| "no cells".into());
    counts.map(|(count, noun)| text::plural(count, noun)).chain(errors).chain(is_probe).collect()
}
