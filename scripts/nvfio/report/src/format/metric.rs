//! The figures that set-ups and runs are judged by, and their names.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result};
use serde::{Deserialize, Serialize};

/// The rank of a percentile, in millionths of a percent.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Percentile(u32);

impl Percentile {
    pub(crate) const P50: Self = Self(50_000_000);
    pub(crate) const P90: Self = Self(90_000_000);
    pub(crate) const P99: Self = Self(99_000_000);
    pub(crate) const P999: Self = Self(99_900_000);
    pub(crate) const P9999: Self = Self(99_990_000);
    /// Those that every report has.
    pub(crate) const USUAL: [Self; 5] = [Self::P50, Self::P90, Self::P99, Self::P999, Self::P9999];

    /// Of a number such as `99.9`.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is checked")]
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let millionths = (text.trim().parse::<f64>().ok()? * 1e6).round();
        (millionths > 0.0 && millionths <= 1e8).then_some(Self(millionths as u32))
    }

    pub(crate) fn percent(self) -> f64 {
        f64::from(self.0) / 1e6
    }
}

impl fmt::Display for Percentile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "p{}", self.percent())
    }
}

/// It is written as `--metric` takes it. Those from `TotalCpu` on are judged between result folders
/// only, and cannot be chosen.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(into = "String", try_from = "String")]
pub enum Metric {
    Iops,
    Bandwidth,
    MeanLatency,
    Latency(Percentile),
    /// Per I/O, without the time spent polling.
    Cpu,
    /// The same with it.
    TotalCpu,
    FlushLatency,
    FlushTailLatency,
    Instructions,
    Doorbells,
    IotlbMisses,
    PinnedMemory,
    HostPinnedMemory,
    MeanExposure,
    LongestExposure,
    Errors,
}

impl Metric {
    pub const MEDIAN: Self = Self::Latency(Percentile::P50);
    pub(crate) const TAIL: Self = Self::Latency(Percentile::P99);

    /// Its column in `summary.csv`, where it has one. `compare` and `trend` give it this name.
    pub(crate) fn column(self) -> String {
        match self {
            Self::Iops => "iops",
            Self::Bandwidth => "bytes_per_second",
            Self::MeanLatency => "lat_mean_ns",
            Self::Latency(Percentile(rank)) => {
                let (whole, fraction) = (rank / 1_000_000, format!("{:06}", rank % 1_000_000));
                return format!("lat_p{whole:02}{}_ns", fraction.trim_end_matches('0'));
            }
            Self::Cpu => "useful_cpu_ns_per_io",
            Self::TotalCpu => "cpu_ns_per_io",
            Self::FlushLatency => "flush_mean_ns",
            Self::FlushTailLatency => "flush_p99_ns",
            Self::Instructions => "instructions_per_io",
            Self::Doorbells => "doorbells_per_io",
            Self::IotlbMisses => "iotlb_misses_per_io",
            Self::PinnedMemory => "peak_pinned_bytes",
            Self::HostPinnedMemory => "host_pinned_bytes",
            Self::MeanExposure => "exposure_mean_ns",
            Self::LongestExposure => "exposure_max_ns",
            Self::Errors => "errors_per_repeat",
        }
        .into()
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bandwidth => f.write_str("bandwidth"),
            Self::MeanLatency => f.write_str("mean"),
            Self::Latency(percentile) => percentile.fmt(f),
            Self::Cpu => f.write_str("cpu"),
            _ => f.write_str(&self.column()),
        }
    }
}

impl FromStr for Metric {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_ascii_lowercase();
        let named = [Self::Iops, Self::Bandwidth, Self::MeanLatency, Self::Cpu];
        let percentile = || Percentile::parse(text.strip_prefix('p')?).map(Self::Latency);
        (named.into_iter().find(|metric| metric.to_string() == text).or_else(percentile))
            .context("give iops, bandwidth, cpu, mean, or a percentile such as p50 or p99.9")
    }
}

impl TryFrom<String> for Metric {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Metric> for String {
    fn from(metric: Metric) -> Self {
        metric.to_string()
    }
}
