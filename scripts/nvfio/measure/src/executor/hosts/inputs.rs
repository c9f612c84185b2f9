//! The files that a command names, and that a host needs to run it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};

use crate::job::{JobFile, read_limited};
use crate::plan::suite::Suite;

/// The text of each, by its path as it was given.
#[derive(Default)]
pub struct Inputs(BTreeMap<String, String>);

impl Inputs {
    /// What it includes, and its variables, are those of this machine.
    pub fn add_job_file(&mut self, path: &Path) -> Result<()> {
        let text = read_limited(path)?;
        // Otherwise it stays as it is, so that messages give the right lines.
        let needs_more = text.contains("include") || text.contains("${");
        self.add(path, if needs_more { JobFile::read(path)?.to_string() } else { text })
    }

    /// A built-in suite needs no file.
    pub fn add_suite(&mut self, name: &str) -> Result<()> {
        let Some(job_file) = Suite::job_file_of(name)? else { return Ok(()) };
        self.add_job_file(&job_file)?;
        self.add(Path::new(name), read_limited(Path::new(name))?)
    }

    /// Those stages of `--prepare` that are job files.
    pub fn add_stages(&mut self, stages: &[String]) -> Result<()> {
        let mut files = stages.iter().map(Path::new).filter(|path| path.is_file());
        files.try_for_each(|path| self.add_job_file(path))
    }

    fn add(&mut self, path: &Path, text: String) -> Result<()> {
        let name = path.to_str().with_context(|| format!("{} is not UTF-8", path.display()))?;
        self.0.insert(name.into(), text);
        Ok(())
    }

    /// Each with its path on a host.
    pub(super) fn files(&self) -> impl Iterator<Item = (String, &str)> {
        self.0.iter().map(|(path, text)| (relative(path), &**text))
    }

    /// The argument for a host, where it is one of the paths or has one in its list.
    pub(super) fn redirect(&self, argument: &str) -> String {
        let redirect = |piece: &str| {
            let is_input = self.0.contains_key(piece.trim_end_matches(['=', ',']));
            if is_input { relative(piece) } else { piece.into() }
        };
        if self.0.contains_key(argument) {
            relative(argument)
        } else {
            argument.split_inclusive(['=', ',']).map(redirect).collect()
        }
    }
}

fn relative(path: &str) -> String {
    if path.starts_with('/') { format!(".{path}") } else { path.into() }
}
