//! A suite: a job file and the flags that sweep it. Those in `fio-jobs/` are built in.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use include_dir::{Dir, include_dir};
use serde::Deserialize;

use super::axes::Axes;
use super::preparation::OWN_STAGES;
use crate::job::{JobFile, read_limited};

static BUILT_IN: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../../../fio-jobs");

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct SuiteFile {
    job: PathBuf,
    options: String,
    #[serde(default)]
    also: Vec<String>,
    #[serde(default)]
    quick: String,
    #[serde(default)]
    guest_drives: Vec<String>,
}

/// What to sweep, before the command line has its say.
pub struct Suite {
    pub name: String,
    pub source: JobFile,
    pub axes: Axes,
    /// Further grids, each as what it changes in `axes`.
    pub also: Vec<Axes>,
    /// What `--quick` changes.
    pub quick: Axes,
    /// As for `--drive`.
    pub guest_drives: Vec<String>,
}

impl Suite {
    /// In 4 KiB, or the largest of the drives' `block_sizes` that are known.
    pub(crate) fn of_random_reads(
        name: &str,
        block_sizes: impl IntoIterator<Item = Option<u64>>,
    ) -> Result<Self> {
        let size = block_sizes.into_iter().flatten().fold(4096, u64::max);
        let job = format!("[random-reads]\nrw=randread\nbs={size}\nnorandommap\n");
        Ok(Self::of(name.into(), JobFile::parse(Path::new(name), &job, &|_| None)?))
    }

    /// A bare job file.
    pub fn of(name: String, source: JobFile) -> Self {
        let (axes, also, quick, guest_drives) = Default::default();
        Self { name, source, axes, also, quick, guest_drives }
    }

    pub fn of_job_file(path: &Path) -> Result<Self> {
        ensure!(!is_suite_file(path), "{} is a suite. Pass it with --suite", path.display());
        Ok(Self::of(stem(path), JobFile::read(path)?))
    }

    /// `name` is that of a built-in suite, or a path that ends in `.toml`.
    pub fn find(name: &str) -> Result<Self> {
        let path = Path::new(name);
        if is_suite_file(path) {
            let folder = path.parent().unwrap_or(path);
            let read_job = |job: &Path| JobFile::read(&folder.join(job));
            let mut suite = Self::parse(path, &read_limited(path)?, read_job)?;
            for stage in suite.axes.prepare.iter_mut().chain(&mut suite.quick.prepare) {
                // One that is not beside the suite is looked for in the current folder.
                if !OWN_STAGES.contains(&stage.as_str()) && folder.join(&stage).exists() {
                    *stage = folder.join(&stage).display().to_string();
                }
            }
            return Ok(suite);
        }
        let text = built_in(&format!("{name}.toml")).with_context(|| {
            let names = suite_names();
            format!("there is no suite {name:?}. Name a file that ends in .toml, or one of {names}")
        })?;
        Self::parse(path, text, |job| {
            let text = built_in(&job.to_string_lossy()).context("its job file is not built in")?;
            JobFile::parse(job, text, &|_| None)
        })
    }

    /// The job file that [`Self::find`] reads for `name`. A built-in suite has none.
    pub(crate) fn job_file_of(name: &str) -> Result<Option<PathBuf>> {
        let path = Path::new(name);
        let read = || -> Result<_> { Ok(toml::from_str::<SuiteFile>(&read_limited(path)?)?.job) };
        let job = is_suite_file(path).then(read).transpose()?;
        Ok(job.map(|job| path.parent().unwrap_or(path).join(job)))
    }

    fn parse(path: &Path, text: &str, read_job: impl Fn(&Path) -> Result<JobFile>) -> Result<Self> {
        let parse = || -> Result<Self> {
            let file: SuiteFile = toml::from_str(text)?;
            Ok(Self {
                name: stem(path),
                source: read_job(&file.job)?,
                axes: parse_flags(&file.options).context("options")?,
                also: file
                    .also
                    .iter()
                    .map(|flags| parse_cells(flags))
                    .collect::<Result<_>>()
                    .context("also")?,
                quick: parse_flags(&file.quick).context("quick")?,
                guest_drives: file.guest_drives,
            })
        };
        parse().with_context(|| format!("suite {}", path.display()))
    }
}

fn is_suite_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

fn built_in(file: &str) -> Option<&'static str> {
    BUILT_IN.get_file(file)?.contents_utf8()
}

/// The built-in suites, for a sentence.
pub fn suite_names() -> String {
    let paths = BUILT_IN.files().map(include_dir::File::path);
    let suites = paths.filter(|path| is_suite_file(path));
    suites.map(stem).collect::<Vec<_>>().join(", ")
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// Only the axes by which one cell differs from another. All else holds for a whole sweep.
fn parse_cells(text: &str) -> Result<Axes> {
    let axes = parse_flags(text)?;
    let whole_sweep = [
        ("--set", !axes.set.is_empty()),
        ("--pages", !axes.pages.is_empty()),
        ("--repeat", axes.repeat.is_some()),
        ("--precision", axes.precision.is_some()),
        ("--time", axes.time.is_some()),
        ("--runtime", axes.runtime.is_some()),
        ("--write-limit", axes.write_limit.is_some()),
        ("--precondition", axes.precondition.is_some()),
        ("--prepare", !axes.prepare.is_empty()),
        ("--layout", axes.layout.is_some()),
    ];
    match whole_sweep.into_iter().find(|(_, is_given)| *is_given) {
        Some((flag, _)) => Err(anyhow!("{flag} holds for the whole sweep. Move it to options")),
        None => Ok(axes),
    }
}

fn parse_flags(text: &str) -> Result<Axes> {
    let words = shlex::split(text).context("a quote is not closed")?;
    Axes::try_parse_from(words).map_err(|error| {
        let message = error.to_string();
        anyhow!("{}", message.lines().next().unwrap_or_default().trim_start_matches("error: "))
    })
}
