//! `nvfio study`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use nvfio_driver::units::parse_size;
use nvfio_measure::{Call, Consent, Design, HostOptions, Inputs, StudyOptions, Suite};

use crate::session::{Measured, Session};

#[derive(clap::Args)]
pub(crate) struct StudyFlags {
    /// A fio job file [default: 4 KiB random reads]
    #[arg(value_name = "JOB.fio")]
    job: Option<PathBuf>,

    /// Run only this section of the job file. Repeatable
    #[arg(long = "section", value_name = "NAME")]
    sections: Vec<String>,

    /// Hand fio these options, which can reach targets of their own or are unknown to nvfio
    #[arg(long, value_name = "OPTIONS", value_delimiter = ',')]
    allow: Vec<String>,

    #[command(flatten)]
    options: StudyOptions,

    /// The memory of a guest that is given the drives [default: what its cells need]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    guest_memory: Option<u64>,

    #[command(flatten)]
    session: Session,

    #[command(flatten)]
    hosts: HostOptions,
}

impl StudyFlags {
    pub(crate) fn measure(mut self, call: Option<Call>) -> Result<Measured> {
        self.session.call = call;
        self.session.guest.guest_memory = self.guest_memory;
        let path = self.job.or_else(|| self.session.take_file_after_devices());
        ensure!(path.is_some() || self.sections.is_empty(), "--section needs a job file. Name one");
        let mut job = path.as_deref().map(Suite::of_job_file).transpose()?;
        job.iter_mut().try_for_each(|job| job.source.select(&self.sections))?;
        let hosts = self.session.hosts(self.hosts, self.options.resume, || {
            let mut inputs = Inputs::default();
            path.iter().try_for_each(|path| inputs.add_job_file(path))?;
            inputs.add_stages(&self.options.prepare).map(|()| inputs)
        })?;
        let name = job.as_ref().map_or("study".into(), |job| job.name.clone());
        let consent = Consent { allowed: self.allow, keeps_logs: false };
        let (origin, may_write) = (self.session.origin(), self.session.may_write());
        let design: Design = Box::new(|drives| {
            Ok(Box::new(self.options.study(job, &consent, drives, origin, may_write)?))
        });
        self.session.run(&name, hosts, design)
    }
}
