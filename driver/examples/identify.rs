//! Sends commands of its own: Identify, Get Log Page and Get Features. It changes nothing.
//!
//! ```sh
//! cargo run --example identify -- sim
//! cargo run --example identify -- 0000:01:00.0 iommufd   # after `nvfio bind`
//! ```

use std::error::Error;
use std::sync::Arc;

use nvfio_driver::pci::{Claim, PciDevice};
use nvfio_driver::sim::{Simulator, SimulatorOptions};
use nvfio_driver::{Controller, ControllerOptions, DeviceName, Drive, Health, RawCommand};

const IDENTIFY_CONTROLLER: u8 = 0x01;
const HEALTH_LOG: u8 = 0x02;
const VOLATILE_WRITE_CACHE: u8 = 0x06;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let name: DeviceName = arguments.next().ok_or("usage: identify DEVICE [MODE]")?.parse()?;
    let controller = match name.drive {
        Drive::Sim => Simulator::default().attach(&SimulatorOptions::default())?,
        Drive::Pci(address) => {
            let mode = arguments.next().as_deref().unwrap_or("vfio").parse()?;
            let claim = Arc::new(Claim::take(PciDevice::find(address)?)?);
            Controller::attach(&[claim], mode, &ControllerOptions::default())?.remove(0)
        }
    };

    let mut data = [0; 4096];
    controller.admin_command(&RawCommand::identify(IDENTIFY_CONTROLLER, None), &mut data)?;
    println!("model: {}", String::from_utf8_lossy(&data[24..64]).trim_end_matches([' ', '\0']));
    println!("format: {}", controller.namespace(name.nsid)?.format());

    let mut log = [0; 512];
    controller.admin_command(&RawCommand::log_page(HEALTH_LOG, None, 512), &mut log)?;
    if let Some(celsius) = Health::decode(&log).celsius() {
        println!("temperature: {celsius} °C");
    }

    match controller.admin_command(&RawCommand::get_feature(VOLATILE_WRITE_CACHE), &mut []) {
        Ok(value) => println!("write cache: {}", if value & 1 == 0 { "off" } else { "on" }),
        Err(nvfio_driver::Error::Refused { status, .. }) => println!("write cache: {status}"),
        Err(error) => return Err(error.into()),
    }
    Ok(())
}
