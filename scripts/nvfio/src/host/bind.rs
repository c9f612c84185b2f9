//! `nvfio bind` and `nvfio release`.

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{Uid, User};
use nvfio_driver::pci::{self, Owner, PciAddress, PciDevice};
use nvfio_driver::{Drive, Mode};

use super::drive::{resolve, resolve_controller};
use super::lease::Lease;
use super::record::{Description, Record};
use super::setup::Setup;
use super::system::is_root;
use super::{doctor, grant, hugepages, shared_access};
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
    /// Binds all of the drives or none.
    pub(super) fn run(self) -> Result<()> {
        let mut devices: Vec<_> =
            self.devices.iter().map(|name| resolve_controller(name)).collect::<Result<_>>()?;
        devices.sort_by_key(PciDevice::address);
        devices.dedup();
        let user = self.user.as_deref().map(find_user).transpose()?;
        ensure!(
            user.is_none() || self.mode != Mode::Phys,
            "--user goes with vfio or iommufd: physical addresses are for root alone"
        );
        ensure!(is_root(), "binding a drive needs root. Run this with sudo");
        let setup = Setup::Engine(self.mode);
        if let Some(obstacle) = doctor::obstacle(&devices, setup) {
            return Err(obstacle.into());
        }
        if user.is_some() {
            grant::ensure_nothing_else_is_granted(&devices)?;
        }

        let mut leases: Vec<_> = devices.into_iter().map(Lease::take).collect::<Result<_>>()?;
        leases.iter_mut().try_for_each(|lease| lease.switch(setup))?;
        // Some of what a mode needs shows only once the drive is bound.
        let devices: Vec<_> = leases.iter().map(|lease| lease.device().clone()).collect();
        if let Some(obstacle) = doctor::obstacle(&devices, setup) {
            return Err(obstacle.into());
        }
        for lease in &mut leases {
            lease.keep(user.as_ref())?;
            report_binding(lease.device())?;
        }
        if let Some(user) = &user {
            let reach = match shared_access::lift_memlock_of_caller(user) {
                true => "in this shell and in later logins",
                false => "from the next login",
            };
            print(format!(
                "{} has no memlock limit {reach} ({})",
                user.name,
                shared_access::LIMITS_FILE
            ))?;
        }
        Ok(())
    }
}

fn find_user(name: &str) -> Result<User> {
    let by_number = || User::from_uid(Uid::from_raw(name.parse().ok()?)).ok()?;
    User::from_name(name)?
        .or_else(by_number)
        .with_context(|| format!("--user {name}: no such user"))
}

fn report_binding(device: &PciDevice) -> Result<()> {
    let address = device.address();
    let driver = device.driver().unwrap_or_default();
    print(format!("{address} is on {driver}. In a job file: filename={}", address.dotted()))?;
    let signatures = Record::of(address)?.map(|record| record.signatures).unwrap_or_default();
    for (nsid, found) in signatures.iter().filter(|(_, found)| !found.is_empty()) {
        print(format!(
            "  Namespace {nsid} holds data that a write job destroys: {}",
            found.join(", ")
        ))?;
    }
    Ok(())
}

#[derive(clap::Args)]
pub(crate) struct Release {
    /// A PCI address [default: every drive that nvfio has changed]
    #[arg(value_name = "DEV")]
    devices: Vec<String>,
}

impl Release {
    /// Releases as much as it can, and fails if that is not all.
    pub(super) fn run(self) -> Result<()> {
        let mut addresses: Vec<_> =
            self.devices.iter().map(|name| address_of(name)).collect::<Result<_>>()?;
        ensure!(is_root(), "releasing a drive needs root. Run this with sudo");
        if addresses.is_empty() {
            addresses = Record::addresses();
            let is_foreign = |device: &PciDevice| {
                device.owner() != Owner::Kernel && !addresses.contains(&device.address())
            };
            for device in PciDevice::all().into_iter().filter(is_foreign) {
                let address = device.address();
                print(format!(
                    "{address} stays: nvfio has no record of it. Name it to release it"
                ))?;
            }
        }

        let mut failures: Vec<_> = addresses.into_iter().filter_map(|a| release(a).err()).collect();
        // Last, as the drives may have held hugepages.
        match hugepages::restore_abandoned() {
            Ok(changes) => changes.iter().try_for_each(print)?,
            Err(error) => failures.push(error),
        }
        failures.extend(shared_access::update().err());
        let last = failures.pop();
        failures.iter().for_each(|error| eprintln!("nvfio: {error:#}"));
        last.map_or(Ok(()), Err)
    }
}

fn address_of(name: &str) -> Result<PciAddress> {
    let hint = "A bound drive has no such node: name it by the address that `nvfio list` shows";
    match resolve(name) {
        Ok(name) => match name.drive {
            Drive::Pci(address) => Ok(address),
            Drive::Sim => bail!("the simulator is never bound. `nvfio list` shows the real drives"),
        },
        Err(error) if error.is::<std::io::Error>() => bail!("{error:#}. {hint}"),
        Err(error) => Err(error),
    }
}

fn release(address: PciAddress) -> Result<()> {
    let device = match PciDevice::find(address) {
        Err(pci::Error::Absent(_)) if Record::of(address)?.is_some() => {
            print(format!("{address} is gone from the machine"))?;
            return Record::slot(address).clear();
        }
        found => found?,
    };
    Lease::release(device.clone())?;
    let namespaces = Description::current(&device).map(|now| now.namespaces).unwrap_or_default();
    let nodes: String = namespaces.iter().map(|ns| format!(" {}", ns.block.display())).collect();
    let driver = device.driver().unwrap_or_else(|| "no driver".to_owned());
    print(format!("{address} is on {driver}{}{nodes}", if nodes.is_empty() { "" } else { ":" }))?;
    Ok(())
}
