//! The `nvfio_stats` file: one line of JSON for each job and file.

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use nvfio_driver::{Namespace, NamespaceStatistics, PageSize, Statistics};

use crate::Refusal;
use crate::job::Job;
use crate::layout::Layout;
use crate::station::mode_label;

/// How a job really ran.
pub(crate) struct Record {
    pub(crate) job: Job,
    pub(crate) namespaces: Vec<Namespace>,
    pub(crate) page_size: PageSize,
    pub(crate) startup_time: Duration,
}

pub(crate) fn open(path: &Path) -> Result<File, Refusal> {
    File::options().append(true).create(true).open(path).map_err(|error| {
        format!("nvfio_stats={}: {error}.\nName a file that can be written", path.display()).into()
    })
}

impl Record {
    pub(crate) fn append(&self, layout: &Layout, statistics: &Statistics) -> Result<(), Refusal> {
        let Some(path) = &self.job.settings.statistics else { return Ok(()) };
        let files = self.namespaces.iter().zip(&statistics.namespaces);
        let lines: String =
            files.map(|(file, counts)| self.line(layout, statistics, file, counts)).collect();
        // In one write, so that the lines of different jobs do not mix.
        let written = open(path)?.write_all(lines.as_bytes());
        written.map_err(|error| format!("cannot write {}: {error}", path.display()).into())
    }

    fn line(
        &self,
        layout: &Layout,
        all: &Statistics,
        namespace: &Namespace,
        counts: &NamespaceStatistics,
    ) -> String {
        let (controller, mapping) = (namespace.controller(), &all.mapping);
        let protection = &self.job.settings.protection;
        let point = |(time, bytes): &(Duration, u64)| format!("[{},{bytes}]", time.as_millis());
        let timeline: Vec<_> = mapping.pinned_timeline.iter().map(point).collect();
        let fields: &[(&str, &dyn Display)] = &[
            ("version", &quoted(env!("CARGO_PKG_VERSION"))),
            ("job", &quoted(&self.job.name)),
            ("job_number", &self.job.number),
            ("device", &quoted(controller.drive())),
            ("nsid", &namespace.nsid()),
            ("emulated", &controller.is_emulated()),
            ("model", &quoted(controller.model())),
            ("serial", &quoted(controller.serial())),
            ("firmware", &quoted(controller.firmware())),
            ("block_size", &namespace.block_size()),
            ("mode", &quoted(mode_label(controller.mode()))),
            ("page_size", &self.page_size.bytes()),
            ("span", &layout.span),
            ("stride", &layout.stride),
            ("policy", &quoted(protection.policy)),
            ("sidecore", &or_null(protection.sidecore)),
            ("queue_size", &counts.queue_size),
            ("shadow_doorbells", &controller.has_shadow_doorbells()),
            ("ios", &counts.ios),
            ("commands", &counts.commands),
            ("doorbells", &counts.doorbells),
            ("maps", &mapping.maps),
            ("unmaps", &mapping.unmaps),
            ("map_ns", &mapping.map_time.as_nanos()),
            ("unmap_ns", &mapping.unmap_time.as_nanos()),
            ("reuse_rate", &mapping.reuse_rate),
            ("exposure_max_ns", &or_null(mapping.longest_exposure.map(|time| time.as_nanos()))),
            ("exposure_mean_ns", &or_null(mapping.mean_exposure.map(|time| time.as_nanos()))),
            ("peak_pinned_bytes", &mapping.peak_pinned_bytes),
            ("pinned_timeline", &format!("[{}]", timeline.join(","))),
            ("startup_ns", &self.startup_time.as_nanos()),
            ("reset_ns", &controller.reset_time().as_nanos()),
            ("pin_ns", &all.pin_time.as_nanos()),
        ];
        let fields: Vec<_> =
            fields.iter().map(|(name, value)| format!("\"{name}\":{value}")).collect();
        format!("{{{}}}\n", fields.join(","))
    }
}

fn or_null(value: Option<impl Display>) -> String {
    value.map_or_else(|| "null".to_owned(), |value| value.to_string())
}

fn quoted(text: impl Display) -> String {
    let escape = |c: char| match c {
        '"' | '\\' | '\0'..' ' => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.to_string().chars().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_name_stays_text() {
        let name = "a\"b\\c\n\u{1}é</script>";
        assert_eq!(serde_json::from_str::<String>(&super::quoted(name)).unwrap(), name);
    }
}
