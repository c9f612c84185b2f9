//! `nvfio iotlb`.

use std::process::ExitCode;

use anyhow::Result;
use nvfio_measure::IotlbOptions;

use crate::session::Session;

#[derive(clap::Args)]
pub(crate) struct IotlbFlags {
    #[command(flatten)]
    options: IotlbOptions,

    #[command(flatten)]
    session: Session,
}

impl IotlbFlags {
    pub(crate) fn run(self) -> Result<ExitCode> {
        self.session.check_unassigned()?;
        let executor = self.session.executor()?;
        self.session.run(&self.options.probe(&*executor, self.session.origin())?, executor)
    }
}
