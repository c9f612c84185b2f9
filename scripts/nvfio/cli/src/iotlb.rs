//! `nvfio iotlb`.

use anyhow::Result;
use nvfio_measure::{Call, Caller, IotlbOptions};

use crate::session::{Measured, Session};

#[derive(clap::Args)]
pub(crate) struct IotlbFlags {
    #[command(flatten)]
    options: IotlbOptions,

    #[command(flatten)]
    session: Session,
}

impl IotlbFlags {
    pub(crate) fn measure(mut self, call: Option<Call>) -> Result<Measured> {
        self.session.call = call;
        self.session.check_unassigned()?;
        let origin = self.session.origin();
        self.session.run(
            "iotlb",
            None,
            Box::new(|drives| Ok(Box::new(self.options.probe(drives, origin)?))),
        )
    }
}

pub(crate) fn how_to_go_on(caller: &Caller) -> String {
    format!("The points so far are in {}. A probe cannot be resumed", caller.out.display())
}
