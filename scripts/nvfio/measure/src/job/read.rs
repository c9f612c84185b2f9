//! fio's job-file syntax: sections, comments, `include` and `${VARIABLE}`.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{MAX_LINE, has_control};

/// For a file and all that it includes.
const MAX_BYTES: usize = 1 << 20;
const MAX_INCLUDE_DEPTH: usize = 16;
const MAX_SECTIONS: usize = 256;
const MAX_OPTIONS: usize = 8192;
/// fio reports 127 bytes of a name, and a sweep may add a drive's address.
const MAX_NAME: usize = 100;

/// An option as the user wrote it, with its variables expanded.
#[derive(Debug)]
pub(super) struct Line {
    /// `file:line`
    pub(super) place: String,
    pub(super) name: String,
    pub(super) value: Option<String>,
    /// A variable that had no value. That matters only if the option is kept.
    pub(super) unset: Option<String>,
}

/// A job file as written: each header with the options under it.
#[derive(Debug, Default)]
pub struct JobFile {
    pub(super) sections: Vec<(String, Vec<Line>)>,
}

impl JobFile {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path, &read_limited(path)?, &|name| std::env::var(name).ok())
    }

    /// `path` is where `text` came from.
    pub fn parse(
        path: &Path,
        text: &str,
        variable: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        let source = Self::default();
        let mut reader = Reader { source, variable, open: Vec::new(), bytes: 0, options: 0 };
        reader.file(path, text)?;
        ensure!(
            reader.source.sections.iter().any(|(header, _)| !is_global(header)),
            "{} has no job section. Add one, such as [read], after the global options",
            path.display()
        );
        Ok(reader.source)
    }

    /// Keeps only the job sections with these headers, as fio's `--section` does. No names keep all.
    pub fn select(&mut self, names: &[String]) -> Result<()> {
        let headers = self.sections.iter().map(|(header, _)| &**header);
        let jobs: Vec<_> = headers.filter(|header| !is_global(header)).collect();
        if let Some(name) = names.iter().find(|name| !jobs.contains(&name.as_str())) {
            bail!("--section {name}: the job file's sections are {}", jobs.join(", "));
        }
        self.sections
            .retain(|(header, _)| names.is_empty() || is_global(header) || names.contains(header));
        Ok(())
    }
}

/// As one file, with what it includes and the values of its variables.
impl fmt::Display for JobFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (header, lines) in &self.sections {
            writeln!(f, "[{header}]")?;
            for Line { name, value, unset, .. } in lines {
                let value = value.as_ref().map_or(String::new(), |value| format!("={value}"));
                let unset = unset.as_ref().map_or(String::new(), |name| format!("${{{name}}}"));
                writeln!(f, "{name}{value}{unset}")?;
            }
        }
        Ok(())
    }
}

pub(super) fn is_global(header: &str) -> bool {
    header.starts_with("global")
}

/// Reads a small text file.
pub(crate) fn read_limited(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() <= MAX_BYTES, "{} is larger than the limit of 1 MiB", path.display());
    ensure!(
        !bytes.contains(&0),
        "{} is not plain text, and may be UTF-16. Save it as UTF-8",
        path.display()
    );
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}

struct Reader<'a> {
    source: JobFile,
    variable: &'a dyn Fn(&str) -> Option<String>,
    /// The file being read, after those that include it.
    open: Vec<PathBuf>,
    bytes: usize,
    options: usize,
}

impl Reader<'_> {
    fn file(&mut self, path: &Path, text: &str) -> Result<()> {
        let identity = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        ensure!(!self.open.contains(&identity), "{} includes itself", path.display());
        ensure!(
            self.open.len() <= MAX_INCLUDE_DEPTH,
            "includes nest deeper than the limit of {MAX_INCLUDE_DEPTH}"
        );
        self.bytes += text.len();
        ensure!(self.bytes <= MAX_BYTES, "with its includes, larger than the limit of 1 MiB");
        self.open.push(identity);
        for (line, number) in text.lines().zip(1..) {
            let place = format!("{}:{number}", path.display());
            self.line(path, line, &place).context(place)?;
        }
        self.open.pop();
        Ok(())
    }

    fn line(&mut self, path: &Path, line: &str, place: &str) -> Result<()> {
        ensure!(
            !line.trim_end().contains(['\0', '\r']),
            "this is not plain text. Save it as UTF-8, with LF or CRLF line ends"
        );
        let line = line.split([';', '#']).next().unwrap_or_default().trim();
        ensure!(line.len() <= MAX_LINE, "the line is longer than the limit of {MAX_LINE} bytes");
        if line.is_empty() {
            Ok(())
        } else if let Some(header) = line.strip_prefix('[') {
            self.header(header)
        } else if let Some(("include", name)) = line.split_once([' ', '\t', '=']) {
            self.include(path, name.trim())
        } else {
            self.option(line, place)
        }
    }

    fn header(&mut self, header: &str) -> Result<()> {
        ensure!(self.open.len() == 1, "fio allows no [section] in an included file");
        let name = header.strip_suffix(']').context("the section's header does not end in ']'")?;
        check_name(name)?;
        let word = name.trim().split(|letter: char| !letter.is_alphabetic()).next();
        ensure!(
            is_global(name) || !word.is_some_and(|word| word.eq_ignore_ascii_case("global")),
            "fio would run [{name}] as a job, and give its options to no other section. Write \
             [global], in small letters and without spaces, or give the job another name"
        );
        let sections = &mut self.source.sections;
        ensure!(sections.len() < MAX_SECTIONS, "more than the limit of {MAX_SECTIONS} sections");
        sections.push((name.to_owned(), Vec::new()));
        Ok(())
    }

    fn include(&mut self, includer: &Path, name: &str) -> Result<()> {
        let (name, unset) = self.expand(name)?;
        require_set(unset.as_deref())?;
        // As in fio, the current folder comes first.
        let mut path = PathBuf::from(name);
        if !path.exists() {
            path = includer.parent().unwrap_or(includer).join(path);
        }
        ensure!(path.is_file(), "cannot include {}: no such plain file", path.display());
        self.file(&path, &read_limited(&path)?)
    }

    fn option(&mut self, line: &str, place: &str) -> Result<()> {
        self.options += 1;
        ensure!(self.options <= MAX_OPTIONS, "more than the limit of {MAX_OPTIONS} options");
        let (expanded, unset) = self.expand(line)?;
        let (name, value) = match expanded.split_once('=') {
            Some((name, value)) => (name, Some(value.trim().to_owned())),
            None => (expanded.as_str(), None),
        };
        let Some((_, lines)) = self.source.sections.last_mut() else {
            bail!("{line:?} comes before any section. Put [global] above it, or make it a comment");
        };
        lines.push(Line { place: place.to_owned(), name: name.trim().to_owned(), value, unset });
        Ok(())
    }

    /// Also returns the first variable that is not set.
    fn expand(&self, mut rest: &str) -> Result<(String, Option<String>)> {
        let (mut expanded, mut unset) = (String::new(), None);
        while let Some((before, after)) = rest.split_once("${") {
            let (name, after) = after.split_once('}').context("'${' has no closing '}'")?;
            expanded.push_str(before);
            match (self.variable)(name) {
                Some(value) => expanded.push_str(&value),
                None => unset = unset.or(Some(name.to_owned())),
            }
            ensure!(expanded.len() <= MAX_LINE, "${{{name}}} passes the limit of {MAX_LINE} bytes");
            rest = after;
        }
        Ok((expanded + rest, unset))
    }
}

pub(super) fn require_set(unset: Option<&str>) -> Result<()> {
    match unset {
        Some(name) => bail!("${{{name}}} is not set. Set it in the environment (sudo clears it)"),
        None => Ok(()),
    }
}

pub(super) fn check_name(name: &str) -> Result<()> {
    ensure!(
        (1..=MAX_NAME).contains(&name.len()) && !has_control(name),
        "a job's name must be 1 to {MAX_NAME} bytes of printable text"
    );
    Ok(())
}
