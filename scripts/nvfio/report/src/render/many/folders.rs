//! What both kinds of page do with their folders: naming them, and saying what they have in common.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::analysis::collection::{Collection, FigureSeries, Key, Member};
use crate::analysis::labels::Namer;
use crate::format::files::create_folder;
use crate::format::folder::{holds_hosts, holds_run};
use crate::render::table::Table;
use crate::text;

/// A sentence names no more than this, and counts the rest.
const MOST_NAMED: usize = 5;

/// Each folder once, with its path less the folders that all lie in.
pub(super) fn named(paths: &[PathBuf]) -> Vec<(String, &Path)> {
    let mut seen = BTreeSet::new();
    let is_new = |path: &&PathBuf| seen.insert(path.canonicalize().unwrap_or(path.to_path_buf()));
    let paths: Vec<_> = paths.iter().filter(is_new).collect();
    let holds_all = |above: &&Path| paths.iter().all(|it| it.starts_with(above) && it != above);
    let shared = paths.first().and_then(|first| first.ancestors().find(holds_all));
    let name = |path: &Path| {
        shared.and_then(|it| path.strip_prefix(it).ok()).unwrap_or(path).display().to_string()
    };
    paths.iter().map(|path| (name(path), path.as_path())).collect()
}

/// Makes the folder for a page, which must not take the place of a run's own report.
pub(super) fn create_output(out: &Path) -> Result<()> {
    ensure!(
        !holds_run(out) && !holds_hosts(out),
        "{} is a result folder: choose another --out",
        out.display()
    );
    create_folder(out)
}

/// The cell and job that a series is of.
pub(super) fn caption(namer: &Namer, (_, subject): &Key, series: &FigureSeries) -> String {
    let condition = namer.name(&subject.condition);
    let separator = if condition.is_empty() { "" } else { ", " };
    format!("{}{separator}{condition}", series.variant)
}

/// `a, b, c, d, e and 9 more`.
pub(super) fn first_few(items: impl IntoIterator<Item = String>) -> String {
    let mut items = items.into_iter();
    let named: Vec<_> = items.by_ref().take(MOST_NAMED).collect();
    let more = Some(items.count()).filter(|&count| count > 0).map(|count| format!("{count} more"));
    text::listed(named.into_iter().chain(more))
}

/// `-3.1% (100k to 96.9k)`.
pub(super) fn change_in_words(format: text::NumberFormat, from: f64, to: f64) -> String {
    let values = format!("{} to {}", format(from), format(to));
    if from > 0.0 { format!("{} ({values})", text::change(to / from)) } else { values }
}

pub(super) fn warnings(collection: &Collection) -> Vec<String> {
    let origins = collection.origins();
    let mixed =
        "The folders mix real, emulated or simulated drives. Their table says which is which.";
    let warnings = origins.iter().filter_map(|origin| origin.warning());
    let warnings = warnings.chain((origins.len() > 1).then_some(mixed)).map(String::from);
    let blank = collection.members.iter().filter(|member| member.has_blank_reads);
    let blank = Some(first_few(blank.map(|it| it.name.clone()))).filter(|names| !names.is_empty());
    let blank = blank.map(|names| {
        format!("Blank reads: in {names}, the drive returned no data for some blocks.")
    });
    warnings.chain(blank).collect()
}

/// A sentence that names the folders in which something went wrong, if there are any.
pub(super) fn troubles<'a>(members: impl Iterator<Item = &'a Member>) -> Option<String> {
    let troubled = members.filter(|member| !member.troubles.is_empty());
    let list = first_few(troubled.map(|it| format!("{} ({})", it.name, it.troubles.join(", "))));
    (!list.is_empty()).then(|| format!("Not all went well in {list}."))
}

/// A row for each folder. `remark` gets the folder's index.
pub(super) fn table(
    collection: &Collection,
    noun: &str,
    (heading, remark): (&str, &dyn Fn(usize) -> String),
) -> Table {
    let members: Vec<_> = collection.members.iter().enumerate().collect();
    let is_mixed = collection.origins().len() > 1;
    Table::of(&members)
        .figure("number", |(index, _)| Some((index + 1).to_string()))
        .label(noun, |(_, member)| member.name.clone())
        .label("started", |(_, member)| member.started.clone())
        .label("label", |(_, member)| member.label.clone().unwrap_or_default())
        .label("drive", |(_, it)| {
            if is_mixed { format!("{:?}", it.origin).to_lowercase() } else { "".into() }
        })
        .label(heading, |(index, _)| remark(*index))
        .label("troubles", |(_, member)| member.troubles.join(", "))
        .build()
}
