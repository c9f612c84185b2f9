//! The engine's options: their names, their help, and what their values mean.

use std::ffi::CStr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use nvfio_driver::dma::Protection;
use nvfio_driver::sim::SimulatorOptions;
use nvfio_driver::units::{parse_duration, parse_size};
use nvfio_driver::{ControllerOptions, Mode, PageSize, QueueSize};

use crate::commands::{self, CommandOptions};

/// Why a value is refused.
type BadValue = Box<dyn std::error::Error>;

/// One job's options. `None` is `auto`, or not given.
#[derive(Debug, Clone, Default)]
#[allow(missing_docs, reason = "`OPTIONS` has the help for each")]
pub struct EngineOptions {
    pub mode: Option<Mode>,
    pub page_size: Option<PageSize>,
    pub span: Option<usize>,
    pub order: SpanOrder,
    pub stride: Option<usize>,
    pub protection: Protection,
    pub may_rebind: bool,
    pub timeout: Option<Duration>,
    pub shadow_doorbells: Option<bool>,
    pub queue_size: QueueSize,
    pub interrupts: bool,
    pub commands: CommandOptions,
    pub statistics: Option<PathBuf>,
    pub simulator: SimulatorOptions,
}

/// The order in which a job takes the buffers of its span.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum SpanOrder {
    /// One after another.
    #[default]
    Sequential,
    /// Each as likely as any other.
    Random,
    /// Buffer `n`, from 1, is picked in proportion to `1 / n^theta`.
    Zipf(f64),
    /// At random within this many bytes at the span's start.
    Hot(usize),
}

/// What an option is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The way to the drive, which is what a sweep compares.
    Mode,
    /// Any job.
    Job,
    /// The commands that a job sends, as under `io_uring_cmd`.
    Command,
    /// The same, where no engine of the kernel's has the option.
    OwnCommand,
    /// How a job waits.
    Interrupts,
    /// A job whose policy maps at run time.
    Policy,
    /// A job on the simulator.
    Simulator,
    /// Where figures go.
    Output,
}

/// One of the [`OPTIONS`].
pub struct EngineOption {
    /// As in a job file.
    pub name: &'static CStr,
    /// One line, for fio's `--enghelp`.
    pub help: &'static CStr,
    /// What it is about.
    pub scope: Scope,
    apply: fn(&mut EngineOptions, &str) -> Result<(), BadValue>,
}

impl EngineOption {
    /// The option of this name, if the engine has one.
    pub fn find(name: &str) -> Option<&'static Self> {
        OPTIONS.iter().find(|option| option.name.to_bytes() == name.as_bytes())
    }
}

macro_rules! option {
    ($name:literal, $scope:ident, $($field:ident).+ = $parse:expr, $help:literal) => {
        EngineOption {
            name: $name,
            help: $help,
            scope: Scope::$scope,
            apply: |options, text| {
                options.$($field).+ = $parse(text)?.into();
                Ok(())
            },
        }
    };
}

/// Every option of the engine.
#[rustfmt::skip]
pub const OPTIONS: &[EngineOption] = &[
    option!(c"dma_mode", Mode, mode = or_auto,
        c"How the drive addresses memory: auto (default), phys, vfio or iommufd"),
    option!(c"dma_page_size", Mode, page_size = or_auto,
        c"Pages behind the buffers and their IOMMU mappings: auto (default), 4k, 2m or 1g"),
    option!(c"dma_span", Job, span = size,
        c"Memory that each job's I/O walks over (default: what the depth needs)"),
    option!(c"dma_span_order", Job, order = order,
        c"Order of that walk: sequential (default), random, zipf:THETA or hot:SIZE"),
    option!(c"dma_stride", Job, stride = size,
        c"Distance between buffers (default: the largest block size)"),
    option!(c"dma_policy", Mode, protection.policy = nvfio_driver::Policy::from_str,
        c"When buffers are mapped: static (default), strict, shared, deferred, async, optimistic, tracked or copy"),
    option!(c"dma_policy_count", Policy, protection.count = number,
        c"Released mappings that a policy may hold (default 256)"),
    option!(c"dma_policy_age", Policy, protection.age = parse_duration,
        c"How long a policy may hold a released mapping (default 10ms)"),
    option!(c"dma_sidecore", Mode, protection.sidecore = number,
        c"CPU on which a polling thread makes the map and unmap calls"),
    option!(c"dma_quota", Policy, protection.quota = parse_size,
        c"The most memory that a policy keeps pinned"),
    option!(c"dma_rebind", Mode, may_rebind = boolean,
        c"As root, move the drive between its VFIO and physical bindings, and back (default 0)"),
    option!(c"nvme_timeout", Job, timeout = timeout,
        c"A command's deadline (default 30s)"),
    option!(c"nvme_queue_size", Job, queue_size = queue_size,
        c"Entries in each queue, or max (default: enough for the job)"),
    option!(c"nvme_shadow_doorbells", Job, shadow_doorbells = boolean,
        c"Use shadow doorbells where the controller offers them (default 1, or 0 if the jobs submit in batches)"),
    option!(c"md_per_io_size", Command, commands.metadata_size = size_or_auto,
        c"Size of each I/O's buffer for separate metadata (default 0: what it needs)"),
    option!(c"pi_act", Command, commands.pi.by_drive = boolean,
        c"Who makes the protection information: 1 the drive (default), 0 the engine"),
    EngineOption {
        name: c"pi_chk",
        help: c"Which of its fields are checked: any of GUARD, REFTAG and APPTAG (default none)",
        scope: Scope::Command,
        apply: |options, text| Ok(options.commands.set_checks(text)?),
    },
    option!(c"apptag", Command, commands.pi.application_tag = commands::tag,
        c"The application tag (default 0x1234)"),
    option!(c"apptag_mask", Command, commands.pi.application_tag_mask = commands::tag,
        c"The bits of it that are checked (default 0xffff)"),
    option!(c"zone_append", OwnCommand, commands.zone_append = boolean,
        c"Write to zones with Zone Append (default 0)"),
    option!(c"initial_zone_reset", OwnCommand, commands.initial_zone_reset = boolean,
        c"Erase all zones of the namespace before any job starts (default 0)"),
    option!(c"write_mode", Command, commands.write_mode = commands::write_mode,
        c"The command for writes: write (default), zeroes, uncor or verify"),
    option!(c"deac", Command, commands.deallocates_zeroes = boolean,
        c"With write_mode=zeroes, ask the drive to deallocate the blocks (default 0)"),
    option!(c"verify_mode", Command, commands.compares = commands::compares,
        c"The command that verifies what was written: read (default) or compare"),
    option!(c"readfua", Command, commands.read_fua = boolean,
        c"Set Force Unit Access on reads (default 0)"),
    option!(c"writefua", Command, commands.write_fua = boolean,
        c"Set Force Unit Access on writes (default 0)"),
    option!(c"enable_sgl", OwnCommand, commands.uses_sgl = boolean,
        c"Describe buffers by scatter gather lists, not PRPs (default 0)"),
    option!(c"sge_size", Job, commands.element_size = size,
        c"Size of their elements, which are merged where they are contiguous (default 4k)"),
    option!(c"disable_pcie_sgl_merge", Job, commands.keeps_elements_apart = boolean,
        c"Give each element a descriptor of its own (default 0)"),
    option!(c"enable_interrupts", Interrupts, interrupts = boolean,
        c"Sleep until an MSI-X interrupt, and do not poll (default 0)"),
    option!(c"nvfio_stats", Output, statistics = PathBuf::from_str,
        c"File to which each job appends one line of JSON for each of its files"),
    option!(c"sim_format", Simulator, simulator.format = nvfio_driver::sim::DriveFormat::from_str,
        c"filename=sim: its format, such as metadata=8,pi=1 or zoned (default plain)"),
    option!(c"sim_profile", Simulator, simulator.profile = nvfio_driver::sim::Profile::from_str,
        c"filename=sim: model the latencies, link and IOTLB of a real machine: xeon or epyc (default none)"),
    option!(c"sim_iotlb_entries", Simulator, simulator.iotlb_entries = number,
        c"filename=sim: entries in its IOTLB for each page size (default: the profile's, or 0 for none)"),
    option!(c"sim_iotlb_miss_cost", Simulator, simulator.iotlb_miss_cost = parse_duration,
        c"filename=sim: the time that an IOTLB miss takes (default: the profile's, or 1us)"),
    option!(c"sim_iops", Simulator, simulator.iops = number,
        c"filename=sim: the most commands that it takes in a second (default: what the profile's link carries, or no limit)"),
    option!(c"sim_fault", Simulator, simulator.fault = nvfio_driver::sim::Fault::from_str,
        c"filename=sim: a fault to inject, such as media-error:100 or hang:100"),
];

impl EngineOptions {
    /// Takes one option. The error names it, and what is wrong.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let option =
            EngineOption::find(name).ok_or_else(|| format!("there is no option {name}"))?;
        (option.apply)(self, value.trim()).map_err(|error| format!("{name}: {error}"))
    }

    /// A command's deadline.
    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(ControllerOptions::default().timeout)
    }
}

fn or_auto<T: FromStr>(text: &str) -> Result<Option<T>, T::Err> {
    (!text.eq_ignore_ascii_case("auto")).then(|| text.parse()).transpose()
}

fn size(text: &str) -> Result<usize, BadValue> {
    match usize::try_from(parse_size(text)?)? {
        0 => Err("it must be above 0".into()),
        size => Ok(size),
    }
}

fn size_or_auto(text: &str) -> Result<Option<usize>, BadValue> {
    Ok(Some(usize::try_from(parse_size(text)?)?).filter(|&size| size > 0))
}

fn order(text: &str) -> Result<SpanOrder, BadValue> {
    const STEEPEST: f64 = 5.0;
    match text.split_once(':').unwrap_or((text, "")) {
        ("sequential", "") => Ok(SpanOrder::Sequential),
        ("random", "") => Ok(SpanOrder::Random),
        ("hot", bytes) => size(bytes).map(SpanOrder::Hot),
        ("zipf", theta) => match theta.parse() {
            Ok(theta) if theta > 0.0 && theta <= STEEPEST => Ok(SpanOrder::Zipf(theta)),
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

fn timeout(text: &str) -> Result<Duration, BadValue> {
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

    fn with(name: &str, value: &str) -> Result<EngineOptions, String> {
        let mut options = EngineOptions::default();
        options.set(name, value).map(|()| options)
    }

    #[test]
    fn values_mean_what_people_mean() {
        for text in ["2m", "2M", "2MiB", "2048k"] {
            assert_eq!(with("dma_page_size", text).unwrap().page_size, Some(PageSize::HUGE));
        }
        assert_eq!(with("dma_mode", "auto").unwrap().mode, None);
        assert_eq!(with("nvme_timeout", "7sec").unwrap().timeout(), Duration::from_secs(7));
        assert_eq!(with("nvme_queue_size", "max").unwrap().queue_size, QueueSize::Largest);
        assert_eq!(with("apptag", "0xBEEF").unwrap().commands.pi.application_tag, 0xbeef);
        for text in ["APPTAG,GUARD,", "GUARD|APPTAG"] {
            assert_eq!(with("pi_chk", text).unwrap().commands.checks(), "GUARD|APPTAG");
        }
    }

    #[test]
    fn every_option_but_the_path_refuses_a_misspelt_value_by_name() {
        for option in OPTIONS.iter().filter(|option| option.name != c"nvfio_stats") {
            let name = option.name.to_str().unwrap();
            let message = with(name, "2mb2").unwrap_err();
            assert!(message.starts_with(name) && message.contains("2mb2"), "{message}");
        }
    }
}
