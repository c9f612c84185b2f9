//! Bindings that outlast the command that makes them, and undoing them.

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use nix::unistd::{Uid, User};
use nvfio_driver::pci::{self, Claim, Owner, PciAddress, PciDevice};
use nvfio_driver::{Drive, Mode, Nsid};

use crate::drive::{resolve, resolve_controller};
use crate::lease::DriveLease;
use crate::names::has_moved;
use crate::record::{Description, SavedDrive};
use crate::setup::Setup;
use crate::system::is_root;
use crate::{doctor, grant, hugepages, parameter, shared_access};

/// Hears of each step once it is done.
type StepListener = fn(String) -> Result<()>;

/// Binds all of the named drives or none, until [`release`]. `user` may then run jobs on them.
pub fn bind(names: &[String], mode: Mode, user: Option<&str>, say: StepListener) -> Result<()> {
    let mut devices: Vec<_> =
        names.iter().map(|name| resolve_controller(name)).collect::<Result<_>>()?;
    devices.sort_by_key(PciDevice::address);
    devices.dedup();
    for name in names {
        has_moved(name)?.into_iter().try_for_each(say)?;
    }
    let user = user.map(find_user).transpose()?;
    ensure!(
        user.is_none() || mode != Mode::Phys,
        "--user goes with vfio or iommufd: physical addresses are for root alone"
    );
    ensure!(is_root(), "binding a drive needs root. Run this with sudo");
    let setup = Setup::Engine(mode);
    if let Some(obstacle) = doctor::obstacle(&devices, setup) {
        return Err(obstacle.into());
    }
    if user.is_some() {
        grant::ensure_nothing_else_is_granted(&devices)?;
    }

    for device in &devices {
        let namespaces = Description::of(device).map(|known| known.namespaces).unwrap_or_default();
        let unusable = namespaces
            .iter()
            .filter_map(|it| doctor::format_obstacle(device, Nsid::new(it.nsid), setup, false));
        unusable.map(|obstacle| obstacle.reason).try_for_each(say)?;
    }

    let mut leases: Vec<_> = devices.into_iter().map(DriveLease::take).collect::<Result<_>>()?;
    // For the way back, should one of them fail.
    leases.sort_by_key(DriveLease::order);
    leases.iter_mut().try_for_each(|lease| lease.switch(setup))?;
    // Some of what a mode needs shows only once the drive is bound.
    let devices: Vec<_> = leases.iter().map(|lease| lease.device().clone()).collect();
    if let Some(obstacle) = doctor::obstacle(&devices, setup) {
        return Err(obstacle.into());
    }
    for lease in &mut leases {
        lease.keep(user.as_ref())?;
        report_binding(lease.device(), say)?;
    }
    if let Some(user) = &user {
        let reach = match shared_access::lift_memlock_of_caller(user) {
            true => "in this shell and in later logins",
            false => "from the next login",
        };
        say(format!(
            "{} has no memlock limit {reach} ({})",
            user.name,
            shared_access::LIMITS_FILE
        ))?;
    }
    Ok(())
}

fn find_user(name: &str) -> Result<User> {
    let by_number = || User::from_uid(Uid::from_raw(name.parse().ok()?)).ok()?;
    User::from_name(name)?
        .or_else(by_number)
        .with_context(|| format!("--user {name}: no such user"))
}

fn report_binding(device: &PciDevice, say: StepListener) -> Result<()> {
    let address = device.address();
    let driver = device.driver().unwrap_or_default();
    say(format!("{address} is on {driver}. In a job file: filename={}", address.dotted()))?;
    let signatures = SavedDrive::of(address)?.map(|record| record.signatures).unwrap_or_default();
    for (nsid, found) in signatures.iter().filter(|(_, found)| !found.is_empty()) {
        say(format!(
            "  Namespace {nsid} holds data that a write job destroys: {}",
            found.join(", ")
        ))?;
    }
    Ok(())
}

/// Gives back the named drives, or all, and the hugepages of killed commands. It does as much as it
/// can, and returns what went wrong with the rest.
pub fn release(names: &[String], say: StepListener) -> Result<Vec<Error>> {
    let mut addresses: Vec<_> = names.iter().map(|name| address_of(name)).collect::<Result<_>>()?;
    ensure!(is_root(), "releasing a drive needs root. Run this with sudo");
    let is_all = addresses.is_empty();
    if is_all {
        addresses = SavedDrive::addresses();
        let is_foreign = |device: &PciDevice| {
            device.owner() != Owner::Kernel && !addresses.contains(&device.address())
        };
        for device in PciDevice::all().into_iter().filter(is_foreign) {
            let address = device.address();
            say(format!("{address} stays: nvfio has no record of it. Name it to release it"))?;
        }
    }

    // First, so that the drives come back under the machine's own settings.
    let parameters = parameter::restore_abandoned();
    let order = |address: &PciAddress| Some(SavedDrive::of(*address).ok()??.order());
    addresses.sort_by_cached_key(|address| order(address).unwrap_or(u32::MAX));
    let mut failures: Vec<_> =
        addresses.iter().filter_map(|&a| release_drive(a, say).err()).collect();
    let unreclaimed = nvfio_driver::unreclaimed_drives().into_iter();
    let unreclaimed = unreclaimed.filter(|address| is_all || addresses.contains(address));
    failures.extend(unreclaimed.filter_map(|address| reclaim(address).err()));
    // Last, as the drives may have held hugepages.
    for outcome in [hugepages::restore_abandoned(), parameters] {
        match outcome {
            Ok(changes) => changes.into_iter().try_for_each(say)?,
            Err(error) => failures.push(error),
        }
    }
    failures.extend(shared_access::update().err());
    Ok(failures)
}

/// Frees the hugepages of a killed run, also where nvfio has no record of the drive.
fn reclaim(address: PciAddress) -> Result<()> {
    let kept = |why: &str| {
        anyhow!(
            "{address} may still write to the hugepages of a killed run, so they are kept. {why}"
        )
    };
    let device = PciDevice::find(address).map_err(|_| {
        kept(
            "The kernel no longer lists it. If it is still plugged in: echo 1 | sudo tee \
              /sys/bus/pci/rescan && sudo nvfio release. Otherwise a reboot frees them",
        )
    })?;
    let is_freed = nvfio_driver::reclaim(&Claim::take(device)?)?;
    is_freed.then_some(()).ok_or_else(|| kept(&format!("Reset it: sudo nvfio release {address}")))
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

fn release_drive(address: PciAddress, say: StepListener) -> Result<()> {
    let device = match PciDevice::find(address) {
        Err(pci::Error::Absent(_)) if SavedDrive::of(address)?.is_some() => {
            // If a rescan brings it back, the kernel's driver gets it.
            say(format!("{address} is gone from the machine"))?;
            return SavedDrive::state_file(address).clear();
        }
        found => found?,
    };
    DriveLease::release(device.clone())?;
    let namespaces = Description::current(&device).map(|now| now.namespaces).unwrap_or_default();
    let nodes: String = namespaces.iter().map(|ns| format!(" {}", ns.block.display())).collect();
    let driver = device.driver().unwrap_or_else(|| "no driver".to_owned());
    say(format!("{address} is on {driver}{}{nodes}", if nodes.is_empty() { "" } else { ":" }))?;
    Ok(())
}
