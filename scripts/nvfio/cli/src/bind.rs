//! `nvfio bind` and `nvfio release`.

use anyhow::Result;
use nvfio_driver::Mode;
use nvfio_host::bind::{bind, release};

use crate::output::print;

#[derive(clap::Args)]
pub(crate) struct Bind {
    /// A PCI address or a node such as /dev/nvme0n1. All namespaces of the drive go with it
    #[arg(value_name = "DEV", required = true)]
    devices: Vec<String>,

    /// phys, vfio or iommufd. The last two share a binding
    #[arg(long)]
    mode: Mode,

    /// Let this user run vfio and iommufd jobs on the drives
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
}

impl Bind {
    pub(crate) fn run(self) -> Result<()> {
        bind(&self.devices, self.mode, self.user.as_deref(), print)
    }
}

#[derive(clap::Args)]
pub(crate) struct Release {
    /// A PCI address [default: every drive that nvfio has changed]
    #[arg(value_name = "DEV")]
    devices: Vec<String>,
}

impl Release {
    pub(crate) fn run(self) -> Result<()> {
        let mut failures = release(&self.devices, print)?;
        let last = failures.pop();
        failures.iter().for_each(|error| nvfio_util::tell(format_args!("nvfio: {error:#}")));
        last.map_or(Ok(()), Err)
    }
}
