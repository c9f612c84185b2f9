//! `nvfio sweep`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use nvfio_driver::dma::refuses_identity_domains;
use nvfio_driver::units::parse_size;
use nvfio_host::doctor;
use nvfio_measure::{
    Axes, Call, Consent, HostOptions, Inputs, Plan, RunLength, Suite, suite_names,
};
use nvfio_report::{Mode, Origin};

use crate::session::{Measured, Session};

#[derive(Args)]
pub(crate) struct SweepFlags {
    /// A fio job file
    #[arg(value_name = "JOB.fio", conflicts_with = "suite")]
    job: Option<PathBuf>,

    #[arg(long, value_name = "NAME")]
    #[arg(help = format!("A job file with its grid: {}, or a .toml file", suite_names()))]
    suite: Option<String>,

    /// Run only this section of the job file. Repeatable
    #[arg(long = "section", value_name = "NAME")]
    sections: Vec<String>,

    /// Keep fio's logs of latency, bandwidth and IOPS, and its histograms, in the result folder
    #[arg(long, conflicts_with = "count")]
    keep_logs: bool,

    /// A first look: short runs, two repeats, and a suite's smaller grid
    #[arg(long)]
    quick: bool,

    /// Count instructions, doorbells and IOTLB misses per I/O, in place of time. Needs --vm
    #[arg(long, conflicts_with = "devices")]
    count: bool,

    /// Go on from the runs that --out already holds
    #[arg(long, requires = "out")]
    resume: bool,

    /// Hand fio these options, which can reach targets of their own or are unknown to nvfio
    #[arg(long, value_name = "OPTIONS", value_delimiter = ',')]
    allow: Vec<String>,

    /// The memory of a guest that is given the drives [default: what its cells need]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    guest_memory: Option<u64>,

    #[command(flatten)]
    session: Session,

    #[command(flatten)]
    axes: Axes,

    #[command(flatten)]
    hosts: HostOptions,
}

impl SweepFlags {
    pub(crate) fn measure(mut self, call: Option<Call>) -> Result<Measured> {
        self.session.call = call;
        self.session.guest.guest_memory = self.guest_memory;
        let job = self.job.or_else(|| self.session.take_file_after_devices());
        let mut suite = match &self.suite {
            Some(name) if job.is_none() => Suite::find(name)?,
            Some(_) => bail!("name a job file or a --suite, and not both"),
            None => Suite::of_job_file(job.as_ref().context("name a job file, or a --suite")?)?,
        };
        suite.source.select(&self.sections)?;
        let guest_drives = &mut self.session.guest.drives;
        if guest_drives.is_empty() {
            *guest_drives = std::mem::take(&mut suite.guest_drives);
        }
        let suite_name = self.suite.is_some().then(|| suite.name.clone());
        let mut axes = self.axes;
        if self.session.origin() == Origin::Simulated {
            // The simulator has one mode, and forgets its data when fio ends.
            let precondition = Some(false);
            axes = axes.over(Axes { modes: vec![Mode::Sim], precondition, ..Axes::default() });
        }
        let length = RunLength { quick: self.quick, counted: self.count, studied: false };
        let consent = Consent { allowed: self.allow, keeps_logs: self.keep_logs };
        let stages = [&*axes.prepare, &suite.axes.prepare, &suite.quick.prepare].concat();
        // Where the kernel's usual baseline cannot run, and the user chose none, the next best joins it.
        let is_here = self.session.origin() == Origin::Hardware;
        let lacks_io_uring =
            is_here && axes.modes.is_empty() && doctor::io_uring_obstacle().is_some();
        let lacks_identity = is_here && axes.domains.is_empty() && refuses_identity_domains();
        let mut plan = Plan::new(suite, axes, length, &consent)?;
        if lacks_io_uring {
            plan.add_kernel_cells(|cell| {
                cell.mode = if cell.mode == Mode::IoUringCmd { cell.mode } else { Mode::Libaio };
            });
        }
        if lacks_identity {
            plan.add_kernel_cells(|cell| cell.domain = Some("lazy".into()));
        }
        if plan.cells.iter().all(|cell| !cell.assign.is_guest()) {
            self.session.check_unassigned()?;
        }
        let hosts = self.session.hosts(self.hosts, self.resume, || {
            let mut inputs = Inputs::default();
            job.iter().try_for_each(|job| inputs.add_job_file(job))?;
            self.suite.iter().try_for_each(|suite| inputs.add_suite(suite))?;
            inputs.add_stages(&stages).map(|()| inputs)
        })?;
        let name = plan.workload.name.clone();
        let sweep = nvfio_measure::Sweep { plan, suite: suite_name, resumes: self.resume };
        self.session.run(&name, hosts, Box::new(|_| Ok(Box::new(sweep))))
    }
}
