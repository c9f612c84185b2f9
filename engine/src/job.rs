//! A job as it was asked for.

use std::path::{Path, PathBuf};

use nvfio_driver::dma::Access;
use nvfio_driver::pci::PciAddress;
use nvfio_driver::{DeviceName, Drive, Namespace, Operation, PageSize, QueueOptions};
use nvfio_interface::{BufferLayout, EngineOptions, Start, Succession};
use nvfio_util::{attribute, names_in};

use crate::host::Context;
use crate::refusal::Refusal;
use crate::types::Workload;

#[derive(Clone)]
pub(crate) struct Job {
    pub(crate) name: String,
    pub(crate) number: u32,
    /// Jobs of one phase may run together, and jobs of different phases do not.
    pub(crate) phase: u32,
    /// Nor does it run together with the jobs of this name.
    pub(crate) waits_for: Option<String>,
    pub(crate) context: Context,
    pub(crate) options: EngineOptions,
    pub(crate) workload: Workload,
    pub(crate) file_names: Vec<String>,
    /// What must be whole blocks, each with the option that it comes from.
    pub(crate) lengths: Vec<(String, u64)>,
    /// The first thing that was wrong with the description.
    pub(crate) fault: Option<String>,
}

/// The order in which these jobs run.
pub(crate) fn succession(jobs: &[Job]) -> Succession {
    Succession::new(jobs.iter().map(|job| Start {
        name: &job.name,
        phase: job.phase,
        waits_for: job.waits_for.as_deref(),
    }))
}

impl Job {
    /// Puts the job's name in front of a refusal.
    pub(crate) fn blame<E: Into<Refusal>>(&self) -> impl FnOnce(E) -> Refusal {
        move |error| format!("{}: {}", self.name, error.into()).into()
    }

    pub(crate) fn note_fault(&mut self, fault: impl ToString) {
        self.fault.get_or_insert_with(|| fault.to_string());
    }

    /// Whether it is sure to put data on its drives.
    pub(crate) fn stores_data(&self) -> bool {
        let Workload { writes, keeps_data, .. } = self.workload;
        writes && !keeps_data && self.options.commands.write() != Operation::Verify
    }

    /// Whether it verifies its own writes with Compare.
    pub(crate) fn compares(&self) -> bool {
        self.options.commands.compares && self.workload.verifies && self.workload.writes
    }

    pub(crate) fn has_durable_writes(&self) -> bool {
        self.workload.durable_writes || self.options.commands.write_fua
    }

    /// Whether its trims on `namespace` are resets of zones.
    pub(crate) fn resets_to_trim(&self, namespace: &Namespace) -> bool {
        self.workload.uses_zones && namespace.zoning().is_some()
    }

    pub(crate) fn files(&self) -> Result<Vec<DeviceName>, Refusal> {
        let parse = |name: &String| name.parse().map_err(|error| self.explain_name(name, &error));
        let files: Vec<DeviceName> = self.file_names.iter().map(parse).collect::<Result<_, _>>()?;
        let simulated = files.iter().filter(|file| file.drive == Drive::Sim).count();
        match simulated {
            _ if files.is_empty() => Err("it names no drive.\nGive it a filename".into()),
            count if count != 0 && count != files.len() => {
                Err("it mixes sim with real drives.\nGive them separate jobs".into())
            }
            _ => Ok(files),
        }
    }

    fn explain_name(&self, name: &str, error: &dyn std::error::Error) -> String {
        let mut pieces = [3, 2].into_iter().flat_map(|count| self.file_names.windows(count));
        let whole = pieces.find_map(|pieces| pieces.join(":").parse::<DeviceName>().ok());
        if let Some(whole) = whole {
            let dotted = whole.to_string().replace(':', ".");
            format!(
                "fio splits filename={whole} at the colons.\nWrite it with dots: filename={dotted}"
            )
        } else if name.starts_with("/dev/") {
            let drive = address_behind(name).unwrap_or_else(|| name.to_owned());
            format!(
                "filename={name} belongs to the kernel's driver, and this engine takes a PCI address.\n\
                 Run `sudo nvfio bind {drive} --mode vfio`, and use the address that it prints"
            )
        } else {
            format!(
                "filename: {error}.\nSet filename, and no directory. `nvfio list` shows the drives"
            )
        }
    }

    pub(crate) fn layout(&self) -> Result<BufferLayout, Refusal> {
        let Workload { depth, largest_io, buffer_shift, .. } = self.workload;
        Ok(BufferLayout::new(&self.options, depth as usize, largest_io, buffer_shift)?)
    }

    pub(crate) fn queue_options(&self, page_size: PageSize) -> Result<QueueOptions, Refusal> {
        let (layout, workload) = (self.layout()?, &self.workload);
        let mut options = QueueOptions::new(workload.depth as usize, workload.largest_io);
        options.buffer_size = layout.memory();
        options.buffer_alignment = layout.alignment();
        options.page_size = Some(page_size);
        options.access = match (workload.reads, workload.writes) {
            (true, false) => Access::DeviceWrites,
            (false, true) => Access::DeviceReads,
            _ => Access::Both,
        };
        options.protection = self.options.protection;
        options.queue_size = self.options.queue_size;
        options.timeout = self.options.timeout();
        options.interrupts = self.options.interrupts;
        options.times_polling = self.options.statistics.is_some();
        // Where instructions are counted, waiting must take few.
        options.pauses = attribute::<String>("/run/nvfio-guest").is_some_and(|it| it == "icount");
        let commands = &self.options.commands;
        (options.pi, options.metadata_size) = (commands.pi, commands.metadata_size);
        (options.durable_reads, options.durable_writes) =
            (commands.read_fua, self.has_durable_writes());
        options.deallocates_zeroes = commands.deallocates_zeroes;
        options.sgl = commands.sgl();
        options.trim_ranges = workload.trim_ranges.max(1) as usize;
        options.orders_appends = workload.verifies;
        options.uses_placement = workload.uses_placement;
        Ok(options)
    }
}

/// The PCI address of the drive that has this node now. The node may be another drive's later.
fn address_behind(node: &str) -> Option<String> {
    let name = std::fs::canonicalize(node).ok()?.file_name()?.to_owned();
    let class = |class| Path::new("/sys/class").join(class).join(&name);
    let parents =
        [class("nvme"), class("block").join("device"), class("nvme-generic").join("device")];
    // With multipath the parent is a subsystem, which lists its controllers.
    let with_members = |parent: &PathBuf| {
        let members = names_in(parent).into_iter().map(|member| parent.join(member));
        members.chain([parent.clone()]).collect::<Vec<_>>()
    };
    let address = |controller: PathBuf| attribute::<PciAddress>(controller.join("address"));
    parents.iter().flat_map(with_members).find_map(address).map(|address| address.to_string())
}
