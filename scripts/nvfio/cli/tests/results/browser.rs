//! The report as a browser shows it.

use std::process::Command;

use nvfio_testkit::run;
use serde::Deserialize;

use crate::synthetic::Folder;

/// The report allows no script, so this page looks at it from outside.
const INSPECTOR: &str = include_str!("inspector.html");

/// What Chromium laid out.
#[derive(Debug, Deserialize)]
pub(crate) struct Page {
    /// The opening paragraphs.
    pub(crate) answer: String,
    pub(crate) text: String,
    pub(crate) sections: Vec<Section>,
    /// Elements that run or fetch something.
    pub(crate) active_elements: usize,
    /// In pixels, with all that sticks out.
    pub(crate) width: u32,
    pub(crate) effects: Vec<Effect>,
}

/// A row of the opening chart.
#[derive(Debug, Deserialize)]
pub(crate) struct Effect {
    pub(crate) outcome: String,
    pub(crate) crosses_zero: bool,
    /// Of its axis, in pixels.
    pub(crate) width: f64,
    pub(crate) text_height: f64,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Section {
    pub(crate) title: String,
    pub(crate) charts: Vec<Chart>,
    pub(crate) rows: Vec<Vec<String>>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Chart {
    pub(crate) caption: String,
    /// Ticks, axis titles and labels.
    pub(crate) labels: Vec<String>,
    /// Those labels that do not lie wholly within the chart.
    pub(crate) cut_off: Vec<String>,
    /// Only those that take up room within the chart.
    pub(crate) series: Vec<Series>,
}

#[derive(Debug, Deserialize, PartialEq)]
pub(crate) struct Series {
    pub(crate) name: String,
    pub(crate) colour: String,
    /// The dashes, and the marker's shape and fill.
    pub(crate) pattern: String,
}

impl Page {
    pub(crate) fn load(folder: &Folder) -> Self {
        Self::load_in(folder, 1250)
    }

    /// Loads the folder's report, in the browser that `CHROMIUM` names or one on the `PATH`.
    pub(crate) fn load_in(folder: &Folder, width: u32) -> Self {
        folder.write("inspector.html", INSPECTOR.replace("WIDTH", &width.to_string()));
        let named = std::env::var_os("CHROMIUM").into_iter();
        let mut names =
            named.chain(["chromium", "chromium-browser", "google-chrome"].map(Into::into));
        let program = names.find_map(|name| which::which(name).ok());
        let mut chromium = Command::new(program.expect("Chromium is missing: run scripts/test"));
        chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]);
        chromium.args(["--disable-background-networking", "--disable-component-update"]);
        chromium.args(["--disable-sync", "--allow-file-access-from-files", "--dump-dom"]);
        if nix::unistd::geteuid().is_root() {
            chromium.arg("--no-sandbox"); // It does not start as root otherwise.
        }
        chromium.arg(format!("--user-data-dir={}", folder.file("profile").display()));
        let page = run(chromium.arg(folder.file("inspector.html")));
        let found = page.succeeded().stdout.split_once(r#"<script type="application/json">"#);
        let (_, json) = found.unwrap_or_else(|| panic!("the inspector did not finish: {page}"));
        serde_json::Deserializer::from_str(json).into_iter().next().unwrap().unwrap()
    }

    #[track_caller]
    pub(crate) fn section(&self, title: &str) -> &Section {
        let section = self.sections.iter().find(|section| section.title == title);
        section.unwrap_or_else(|| panic!("no section {title:?} in:\n{}", self.text))
    }

    /// The section's first chart, which must have these labels and at least one series.
    #[track_caller]
    pub(crate) fn chart(&self, title: &str, labels: &[&str]) -> &Chart {
        let chart = &self.section(title).charts[0];
        for label in labels {
            assert!(chart.labels.iter().any(|found| found == label), "no {label:?} in {chart:?}");
        }
        assert!(!chart.series.is_empty() && chart.cut_off.is_empty(), "{chart:?}");
        chart
    }
}
