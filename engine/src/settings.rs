//! The engine's options: their names, their help, and what their values mean.

use std::ffi::CStr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use nvfio_driver::dma::Protection;
use nvfio_driver::sim::SimulatorOptions;
use nvfio_driver::units::{parse_duration, parse_size};
use nvfio_driver::{ControllerOptions, Mode, PageSize, QueueSize};

use crate::Refusal;
use crate::walk::Order;

/// One job's options. `None` is `auto`, or not given.
#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    pub(crate) mode: Option<Mode>,
    pub(crate) page_size: Option<PageSize>,
    pub(crate) span: Option<usize>,
    pub(crate) order: Order,
    pub(crate) stride: Option<usize>,
    pub(crate) protection: Protection,
    pub(crate) may_rebind: bool,
    pub(crate) controller: ControllerOptions,
    pub(crate) queue_size: QueueSize,
    pub(crate) statistics: Option<PathBuf>,
    pub(crate) simulator: SimulatorOptions,
}

pub(crate) struct Setting {
    pub(crate) name: &'static CStr,
    pub(crate) help: &'static CStr,
    apply: fn(&mut Settings, &str) -> Result<(), Refusal>,
}

macro_rules! setting {
    ($name:literal, $($field:ident).+ = $parse:expr, $help:literal) => {
        Setting {
            name: $name,
            help: $help,
            apply: |settings, text| {
                settings.$($field).+ = $parse(text)?.into();
                Ok(())
            },
        }
    };
}

#[rustfmt::skip]
pub(crate) const SETTINGS: &[Setting] = &[
    setting!(c"dma_mode", mode = or_auto,
        c"How the drive addresses memory: auto (default), phys, vfio or iommufd"),
    setting!(c"dma_page_size", page_size = or_auto,
        c"Pages behind the buffers and their IOMMU mappings: auto (default), 4k, 2m or 1g"),
    setting!(c"dma_span", span = size,
        c"Memory that each job's I/O walks over (default: what the depth needs)"),
    setting!(c"dma_span_order", order = order,
        c"Order of that walk: sequential (default), random, zipf:THETA or hot:SIZE"),
    setting!(c"dma_stride", stride = size,
        c"Distance between buffers (default: the largest block size)"),
    setting!(c"dma_policy", protection.policy = nvfio_driver::Policy::from_str,
        c"When buffers are mapped: static (default), strict, shared, deferred, async, optimistic or tracked"),
    setting!(c"dma_policy_count", protection.count = number,
        c"Released mappings that a policy may hold (default 256)"),
    setting!(c"dma_policy_age", protection.age = parse_duration,
        c"How long a policy may hold a released mapping (default 10ms)"),
    setting!(c"dma_sidecore", protection.sidecore = number,
        c"CPU on which a polling thread makes the map and unmap calls"),
    setting!(c"dma_quota", protection.quota = parse_size,
        c"The most memory that a policy keeps pinned"),
    setting!(c"dma_rebind", may_rebind = boolean,
        c"As root, move the drive between its VFIO and physical bindings, and back (default 0)"),
    setting!(c"nvme_timeout", controller.timeout = timeout,
        c"A command's deadline (default 30s)"),
    setting!(c"nvme_queue_size", queue_size = queue_size,
        c"Entries in each queue, or max (default: enough for the job)"),
    setting!(c"nvme_shadow_doorbells", controller.shadow_doorbells = boolean,
        c"Use shadow doorbells where the controller offers them (default 1)"),
    setting!(c"nvfio_stats", statistics = PathBuf::from_str,
        c"File to which each job appends one line of JSON for each of its files"),
    setting!(c"sim_iotlb_entries", simulator.iotlb_entries = number,
        c"filename=sim: entries in its IOTLB (default 0: none)"),
    setting!(c"sim_iotlb_miss_cost", simulator.iotlb_miss_cost = parse_duration,
        c"filename=sim: the time that an IOTLB miss takes (default 1us)"),
    setting!(c"sim_fault", simulator.fault = nvfio_driver::sim::Fault::from_str,
        c"filename=sim: a fault to inject, such as media-error:100 or hang:100"),
];

impl Settings {
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<(), Refusal> {
        let setting = SETTINGS.iter().find(|setting| setting.name.to_bytes() == name.as_bytes());
        let setting = setting.ok_or_else(|| format!("there is no option {name}"))?;
        (setting.apply)(self, value.trim()).map_err(|error| format!("{name}: {error}").into())
    }
}

fn or_auto<T: FromStr>(text: &str) -> Result<Option<T>, T::Err> {
    (!text.eq_ignore_ascii_case("auto")).then(|| text.parse()).transpose()
}

fn size(text: &str) -> Result<usize, Refusal> {
    match usize::try_from(parse_size(text)?)? {
        0 => Err("it must be above 0".into()),
        size => Ok(size),
    }
}

fn order(text: &str) -> Result<Order, Refusal> {
    const STEEPEST: f64 = 5.0;
    match text.split_once(':').unwrap_or((text, "")) {
        ("sequential", "") => Ok(Order::Sequential),
        ("random", "") => Ok(Order::Random),
        ("hot", bytes) => size(bytes).map(Order::Hot),
        ("zipf", theta) => match theta.parse() {
            Ok(theta) if theta > 0.0 && theta <= STEEPEST => Ok(Order::Zipf(theta)),
            _ => Err(format!("\"{theta}\" is not a theta above 0 and up to {STEEPEST}").into()),
        },
        _ => Err(format!("\"{text}\" is not sequential, random, zipf:THETA or hot:SIZE").into()),
    }
}

fn number(text: &str) -> Result<usize, String> {
    text.parse().map_err(|_| format!("\"{text}\" is not a whole number"))
}

fn boolean(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err(format!("\"{text}\" is not 0 or 1")),
    }
}

fn timeout(text: &str) -> Result<Duration, Refusal> {
    let timeout = Some(parse_duration(text)?).filter(|time| *time >= Duration::from_millis(1));
    timeout.ok_or_else(|| "it must be at least 1ms".into())
}

fn queue_size(text: &str) -> Result<QueueSize, String> {
    match text.to_ascii_lowercase().as_str() {
        "auto" => Ok(QueueSize::Automatic),
        "max" => Ok(QueueSize::Largest),
        _ => number(text).map(QueueSize::Entries).map_err(|error| format!("{error} or max")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Result<Settings, Refusal> {
        let mut settings = Settings::default();
        settings.set(name, value).map(|()| settings)
    }

    #[test]
    fn values_mean_what_people_mean() {
        for text in ["2m", "2M", "2MiB", "2048k"] {
            assert_eq!(with("dma_page_size", text).unwrap().page_size, Some(PageSize::Huge));
        }
        assert_eq!(with("dma_mode", "auto").unwrap().mode, None);
        assert_eq!(
            with("nvme_timeout", "7sec").unwrap().controller.timeout,
            Duration::from_secs(7)
        );
        assert_eq!(with("nvme_queue_size", "max").unwrap().queue_size, QueueSize::Largest);
    }

    #[test]
    fn every_option_but_the_path_refuses_a_misspelt_value_by_name() {
        for setting in SETTINGS.iter().filter(|setting| setting.name != c"nvfio_stats") {
            let name = setting.name.to_str().unwrap();
            let message = with(name, "2mb2").unwrap_err().to_string();
            assert!(message.starts_with(name) && message.contains("2mb2"), "{message}");
        }
    }
}
