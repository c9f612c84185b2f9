use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nvfio_util::{attribute, names_in, wait_for};

use super::binding::rebind;
use super::error::at;
use super::{Binding, Error, Owner, PciDevice};

/// A process that was just killed lets go of its drive a moment later.
const PATIENCE: Duration = Duration::from_millis(500);

/// The exclusive right to drive or rebind a device, until dropped or the process dies.
///
/// The lock is on the device's first BAR in sysfs: only root can open that, and nobody can plant
/// or replace it. Other users can only be VFIO users, whom the kernel keeps apart.
#[derive(Debug)]
pub struct Claim {
    device: PciDevice,
    /// Whether its [`ControllerLock`] is out.
    is_locked: Arc<AtomicBool>,
    _lock: Option<File>,
}

/// The right to reset a claimed controller. There is one at a time, and a running controller has it.
pub(crate) struct ControllerLock(Arc<AtomicBool>);

impl Drop for ControllerLock {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Release);
    }
}

impl Claim {
    /// Fails while another process, of any program, has the device open in user space.
    pub fn take(device: PciDevice) -> Result<Self, Error> {
        let bar = device.path().join("resource0");
        let lock = match File::open(&bar) {
            Ok(file) => Some(file),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => None,
            Err(error) => return Err(at(&bar)(error)),
        };
        let is_free = || {
            let locked_out =
                matches!(lock.as_ref().map(File::try_lock), Some(Err(TryLockError::WouldBlock)));
            (!locked_out && !is_open_elsewhere(&device)).then_some(())
        };
        if wait_for(PATIENCE, is_free).is_none() {
            let holder = holder(&device).map(|name| format!(" ({name})")).unwrap_or_default();
            return Err(Error::Busy { address: device.address(), holder });
        }
        Ok(Self { device, is_locked: Arc::default(), _lock: lock })
    }

    /// The claimed device.
    pub fn device(&self) -> &PciDevice {
        &self.device
    }

    /// Moves the device to `target`, or leaves it as it was. Needs root, and is refused while a
    /// controller is attached.
    ///
    /// This takes a drive from the kernel's driver without asking what uses it: check that first.
    pub fn rebind(&self, target: &Binding) -> Result<(), Error> {
        let _lock = self.lock_controller()?;
        rebind(&self.device, target)
    }

    pub(crate) fn lock_controller(&self) -> Result<ControllerLock, Error> {
        if self.is_locked.swap(true, Ordering::Acquire) {
            return Err(Error::Attached(self.device.address()));
        }
        Ok(ControllerLock(Arc::clone(&self.is_locked)))
    }
}

/// Finds the users that do not know of our lock: other programs, and unprivileged ones.
fn is_open_elsewhere(device: &PciDevice) -> bool {
    match device.owner() {
        Owner::Kernel => false,
        // A group opens once, and not at all while one of its character devices is open.
        Owner::Vfio => device.iommu_group().is_some_and(|group| {
            File::open(group.vfio_node()).is_err_and(|e| e.kind() == ErrorKind::ResourceBusy)
        }),
        Owner::Physical | Owner::Nobody => other_processes().any(|path| maps_bar(&path, device)),
    }
}

fn other_processes() -> impl Iterator<Item = PathBuf> {
    let is_other = |name: &String| name.parse().is_ok_and(|pid: u32| pid != std::process::id());
    let names = names_in(Path::new("/proc")).into_iter();
    names.filter(is_other).map(|name| Path::new("/proc").join(name))
}

fn maps_bar(process: &Path, device: &PciDevice) -> bool {
    let bar = format!("/{}/resource0", device.address());
    fs::read(process.join("maps")).is_ok_and(|maps| String::from_utf8_lossy(&maps).contains(&bar))
}

/// "fio, pid 123", where we may look into that process.
fn holder(device: &PciDevice) -> Option<String> {
    let nodes = [
        fs::canonicalize(device.path().join("resource0")).ok(),
        device.iommu_group().map(|group| group.vfio_node()),
        device.vfio_node(),
    ];
    let holds = |process: &PathBuf| {
        let descriptors = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
        let mut targets = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok());
        targets.any(|target| nodes.contains(&Some(target))) || maps_bar(process, device)
    };
    let process = other_processes().find(holds)?;
    let name: String = attribute(process.join("comm"))?;
    Some(format!("{name}, pid {}", process.file_name()?.display()))
}
