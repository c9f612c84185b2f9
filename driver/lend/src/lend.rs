//! One loan: taking the drive, serving a virtual machine, and putting the drive back.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nvfio_driver::lending::BareDevice;
use nvfio_driver::lending::channel::RUN_BYTES;
use nvfio_driver::pci::{Claim, PciDevice};
use nvfio_driver::units::Size;
use nvfio_driver::{DeviceName, Drive, Mode};
use nvfio_host::drive::resolve;
use nvfio_host::lease::DriveLease;
use nvfio_host::process::Interrupt;
use nvfio_host::setup::Setup;
use nvfio_util::{tell, wait_until};

use crate::config_space::ConfigSpace;
use crate::host::PinHost;
use crate::server::LentFunction;
use crate::service::{Service, run_on};
use crate::socket::Socket;

/// A guest's queues take a hugepage, and so may its buffers.
const LEAST_QUOTA: u64 = 2 * RUN_BYTES;
/// QEMU holds the drive open until its process is gone.
const EXIT_LIMIT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Options {
    pub socket: PathBuf,
    pub mode: Option<Mode>,
    pub quota: Option<u64>,
    pub sidecore: Option<usize>,
    /// The caller has a lease on the drive.
    pub is_taken: bool,
}

/// Lends the drive of this `DEV` argument until its virtual machine ends. False if interrupted.
pub fn lend(name: &str, options: &Options) -> Result<bool> {
    let DeviceName { drive: Drive::Pci(address), nsid } = resolve(name)? else {
        bail!("the simulator cannot be lent. Name a drive that `nvfio list` shows");
    };
    ensure!(
        nsid.is_none() || name.starts_with('/'),
        "{name}: a drive is lent with all its namespaces. Name it as {address}"
    );
    ensure!(
        options.mode != Some(Mode::Phys),
        "a lent drive needs an IOMMU. Use --mode vfio or iommufd"
    );
    ensure!(
        options.quota.is_none_or(|quota| quota >= LEAST_QUOTA),
        "--quota leaves the guest no room for its queues. Give at least {}",
        Size(LEAST_QUOTA)
    );
    if let Some(cpu) = options.sidecore {
        thread::spawn(move || run_on(cpu)).join().expect("it does not panic")?;
    }
    let (device, interrupt) = (PciDevice::find(address)?, Interrupt::catch()?);
    Mode::Vfio.check_platform(&device)?;
    let socket = Socket::bind(&options.socket)?;
    let mut lease = (!options.is_taken).then(|| DriveLease::take(device.clone())).transpose()?;
    lease.iter_mut().try_for_each(|lease| lease.switch(Setup::Engine(Mode::Vfio)))?;

    let has_ended = serve(&device, socket, options, &interrupt)?;
    if has_ended {
        wait_until(EXIT_LIMIT, || Claim::take(device.clone()).is_ok());
    }
    lease.map_or(Ok(()), DriveLease::end).with_context(|| {
        format!("the drive is stopped, and nothing is pinned. End the virtual machine, and then run: sudo nvfio release {address}")
    })?;
    Ok(has_ended)
}

fn serve(
    device: &PciDevice,
    socket: Socket,
    options: &Options,
    interrupt: &Interrupt,
) -> Result<bool> {
    let usual = if Mode::Iommufd.check(device).is_ok() { Mode::Iommufd } else { Mode::Vfio };
    let mode = options.mode.unwrap_or(usual);
    let drive = BareDevice::open(Claim::take(device.clone())?, mode)?;
    let registers = drive.registers().context("cannot find the drive's registers")?;
    let (quota, complain) =
        (options.quota.unwrap_or(u64::MAX), |text: &str| tell(format_args!("nvfio: {text}")));
    let host = PinHost::new(Box::new(drive), quota, options.sidecore.is_some(), complain);
    let (service, is_attached) = (Arc::new(Service::new(host)), Arc::<AtomicBool>::default());
    let backend = LentFunction {
        service: Arc::clone(&service),
        config: ConfigSpace::of(device),
        registers,
        is_attached: Arc::clone(&is_attached),
    };
    let listener = socket.listener()?;
    let server = thread::spawn(move || backend.serve(listener));
    if !options.is_taken {
        let (address, path) = (device.address(), options.socket.display());
        tell(format_args!(
            "Lending {address} through {mode} at {path}, until its virtual machine ends."
        ));
    }
    thread::scope(|scope| {
        scope.spawn(|| service.scan());
        if let Some(cpu) = options.sidecore {
            let service = &service;
            scope.spawn(move || run_on(cpu).map(|()| service.poll()));
        }
        while !server.is_finished() && !interrupt.happened() {
            thread::sleep(POLL_INTERVAL);
        }
        service.end();
    });
    drop(socket);
    // A machine that is still attached keeps that thread until this process ends.
    wait_until(Duration::from_secs(1), || {
        server.is_finished() || is_attached.load(Ordering::Relaxed)
    });
    if interrupt.happened() {
        return Ok(false);
    }
    let served =
        server.join().map_err(|_| anyhow!("the socket's client does not speak vfio-user"))?;
    served.map(|()| true).context("cannot serve the socket")
}
