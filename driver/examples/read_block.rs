//! Prints the start of a namespace. It only reads.
//!
//! ```sh
//! cargo run --example read_block -- sim
//! cargo run --example read_block -- 0000:01:00.0/1 iommufd   # after `nvfio bind`
//! ```

use std::error::Error;
use std::sync::Arc;

use nvfio_driver::pci::{Claim, PciDevice};
use nvfio_driver::sim::{Simulator, SimulatorOptions};
use nvfio_driver::{
    Controller, ControllerOptions, DeviceName, Drive, Io, IoQueue, Mode, Operation, PageSize,
    QueueOptions,
};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let name: DeviceName = arguments.next().ok_or("usage: read_block DEVICE [MODE]")?.parse()?;
    let mode: Mode = arguments.next().as_deref().unwrap_or("vfio").parse()?;

    let controller = match name.drive {
        Drive::Sim => Simulator::default().attach(&SimulatorOptions::default())?,
        Drive::Pci(address) => {
            let claim = Arc::new(Claim::take(PciDevice::find(address)?)?);
            Controller::attach(&[claim], mode, &ControllerOptions::default())?.remove(0)
        }
    };
    let namespace = controller.namespace(name.nsid)?;
    println!("{}: {} bytes", controller.model(), namespace.size());

    let len = usize::try_from(namespace.block_size())?;
    let mut options = QueueOptions::new(1, len);
    options.page_size = Some(if mode == Mode::Phys { PageSize::HUGE } else { PageSize::base() });
    let mut queue = IoQueue::open(&[namespace], &options)?;

    queue.submit(0, Io { operation: Operation::Read, namespace: 0, offset: 0, len })?;
    queue.commit();
    queue.wait().ok_or("nothing was in flight")?.outcome?;

    let mut start = [0; 16];
    queue.copy_from_buffer(0, &mut start);
    println!("{start:02x?}");
    Ok(())
}
