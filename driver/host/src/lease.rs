//! Moving a drive between drivers, in such a way that it can always be put back.

use std::fs::{File, TryLockError};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use nvfio_driver::pci::{Binding, Claim, Owner, PciDevice};
use nvfio_driver::{Mode, Nsid};
use nvfio_util::{attribute, tell, wait_until};

use crate::drive::{KernelController, KernelNamespace, KernelQueues};
use crate::grant::Grant;
use crate::names::{self, Name};
use crate::parameter::{ChangedParameter, POLL_QUEUES};
use crate::record::{Description, SavedDrive};
use crate::setup::{Domain, KERNEL_DRIVER, Setup, kernel_binding};
use crate::signatures::signatures;
use crate::system::{is_root, online_cpus, settle_udev};
use crate::usage::{Exclusion, InUse};
use crate::{admin, drive, shared_access, usage};

/// For the kernel to reset a drive and find its namespaces.
const PROBE_LIMIT: Duration = Duration::from_secs(60);
/// The kernel does not say when it has found the last namespace of a drive that we do not know.
const SCAN_ALLOWANCE: Duration = Duration::from_millis(500);

/// The use of a drive. Dropping it puts the drive back as it was found; after a kill,
/// `nvfio release` does. Without root, the drive can be used only as it is.
pub struct DriveLease {
    device: PciDevice,
    /// Keeps other nvfio commands away. fio takes the driver's `Claim`, so that cannot.
    _lock: Option<File>,
    record: SavedDrive,
    /// What to go back to, if not the original: the binding that `nvfio bind` made.
    bound_as: Option<Binding>,
    must_restore: bool,
    /// Held while the kernel's driver has the drive, so that nothing starts to use it under a job.
    exclusion: Option<Exclusion>,
}

impl DriveLease {
    /// Refuses a drive that is in use, by the kernel or by another process. Rebinds nothing.
    pub fn take(device: PciDevice) -> Result<Self> {
        let mut lease = Self::open(device)?;
        // What a killed command left is put back too, but only by a lease that was granted.
        let was_abandoned = std::mem::take(&mut lease.must_restore);
        let claim = Claim::take(lease.device.clone())?;
        lease.exclusion = Some(usage::exclude_others(&lease.device)?);
        // Before any hugepages are reserved, which can move those of a killed run.
        nvfio_driver::reclaim(&claim)?;
        lease.must_restore = was_abandoned;
        Ok(lease)
    }

    fn open(device: PciDevice) -> Result<Self> {
        let address = device.address();
        let lock = is_root().then(|| SavedDrive::state_file(address).lock_file()).transpose()?;
        if let Some(Err(TryLockError::WouldBlock)) = lock.as_ref().map(File::try_lock) {
            bail!("{address}: another nvfio command is using it. Wait for that to end, or stop it");
        }
        let saved = SavedDrive::of(address)?;
        let must_restore = is_root() && saved.as_ref().is_some_and(|record| !record.bound);
        let mut record = saved.unwrap_or_else(|| SavedDrive {
            original: device.binding(),
            bound: false,
            grant: None,
            description: None,
            signatures: Vec::new(),
            poll_queues: None,
            names: Name::all_of(&device),
            instance: KernelController::of(&device).and_then(|controller| controller.instance()),
        });
        record.description = Description::identified(&device).or(record.description);
        let bound_as = record.bound.then(|| device.binding());
        Ok(Self { device, _lock: lock, record, bound_as, must_restore, exclusion: None })
    }

    pub fn device(&self) -> &PciDevice {
        &self.device
    }

    /// Drives that return to the kernel in this order get their old nodes, if those are free.
    pub fn order(&self) -> u32 {
        self.record.order()
    }

    /// Rebinds the drive, unless it is set up so already. The error is an [`InUse`] if something
    /// else took the drive when the kernel got it.
    pub fn switch(&mut self, setup: Setup) -> Result<()> {
        if !setup.holds_for(&self.device) {
            self.rebind_for(setup)?;
        }
        if self.exclusion.is_none() {
            self.exclusion =
                Some(usage::exclude_others(&self.device).map_err(|it| self.blame_udev(it))?);
        }
        Ok(())
    }

    /// The same for the kernel's driver with poll queues, which it makes only as it takes a drive.
    pub fn switch_to_polling(&mut self, domain: Domain) -> Result<()> {
        let setup = Setup::Kernel(domain);
        let polls = KernelQueues::of(&self.device).is_some_and(|queues| queues.polled > 0);
        if !(polls && setup.holds_for(&self.device)) && is_root() {
            let is_set = attribute::<u64>(POLL_QUEUES).is_some_and(|count| count > 0);
            // The kernel takes no more than there are CPUs.
            self.move_to(&setup.binding(), (!is_set).then_some(online_cpus() as u64))?;
        }
        self.switch(setup)
    }

    /// The same with all the queues that interrupt-driven I/O can use, which is one for each CPU.
    /// Poll queues come out of the same number, so they go if the drive has too few for both.
    pub fn switch_to_interrupts(&mut self, domain: Domain) -> Result<()> {
        let setup = Setup::Kernel(domain);
        self.switch(setup)?;
        let is_short = |it: KernelQueues| it.polled > 0 && it.with_interrupts < online_cpus();
        if KernelQueues::of(&self.device).is_some_and(is_short) && is_root() {
            self.move_to(&setup.binding(), Some(0))?;
        }
        self.switch(setup)
    }

    /// What its figures depend on beyond its link's speed, in words, as far as that can be seen.
    pub fn settings(&self) -> Vec<String> {
        admin::ask(&self.device).settings().into_iter().chain(drive::aspm(&self.device)).collect()
    }

    fn blame_udev(&self, mut error: Error) -> Error {
        let known = self.record.description.as_ref();
        if let Some((in_use, known)) = error.downcast_mut::<InUse>().zip(known) {
            let plain = |letter: char| if letter.is_ascii_alphanumeric() { letter } else { '?' };
            let serial: String = known.identity.serial.chars().map(plain).collect();
            in_use.remedy = format!(
                "That began when the kernel got the drive back, and nvfio has not written to it \
                 since. udev starts arrays and volumes whose signatures it finds. End that use \
                 (mdadm --stop, vgchange --activate n), and keep udev from starting it again \
                 until the next boot: sudo mkdir -p /run/udev/rules.d && echo \
                 'ATTRS{{serial}}==\"{serial}\", ENV{{ID_FS_TYPE}}=\"\"' | sudo tee -a \
                 /run/udev/rules.d/61-nvfio.rules && sudo udevadm control --reload"
            );
        }
        error
    }

    fn rebind_for(&mut self, setup: Setup) -> Result<()> {
        let address = self.device.address();
        ensure!(is_root(), "{address}: rebinding a drive needs root. Run this with sudo");
        ensure!(
            self.device.iommu_group().is_some()
                || matches!(setup, Setup::Engine(Mode::Phys) | Setup::Kernel(Domain::Identity)),
            "{address} is behind no IOMMU. `nvfio doctor` says how to turn it on"
        );
        self.move_to(&setup.binding(), None)?;
        ensure!(setup.holds_for(&self.device), "{address}: the kernel undid the rebind. See dmesg");
        Ok(())
    }

    /// The namespace, or the first, with the nodes that it has now. Ask after every switch to the
    /// kernel's driver, which may have renumbered them.
    pub fn namespace(&self, nsid: Option<Nsid>) -> Result<KernelNamespace> {
        let address = self.device.address();
        let now = Description::current(&self.device).with_context(|| {
            format!("{address}: the kernel's driver does not have it. See dmesg")
        })?;
        if let Some(before) = &self.record.description {
            let (was, is) = (&before.identity.serial, &now.identity.serial);
            ensure!(was == is, "{address} had the serial {was} and now has {is}: another drive");
        }
        let namespace = now.namespace(nsid).map_err(|reason| anyhow!("{address}: {reason}"))?;
        ensure!(
            namespace.has_nodes(),
            "{address}: {} is missing, or leads to another device. Is /dev a devtmpfs?",
            namespace.block.display()
        );
        Ok(namespace.clone())
    }

    /// The partition tables and filesystems on a namespace, as of when the kernel last had the
    /// drive. `None` if another tool took it from the kernel, so that we never saw.
    pub fn signatures(&self, nsid: Option<Nsid>) -> Result<Option<Vec<String>>> {
        if KernelController::of(&self.device).is_some() {
            return signatures(&self.namespace(nsid)?).map(Some);
        }
        let mut saved = self.record.signatures.iter();
        let found = saved.find(|(number, _)| nsid.is_none_or(|nsid| nsid.get() == *number));
        Ok(found.map(|(_, signatures)| signatures.clone()))
    }

    /// Puts the drive back, as dropping does, but with the error.
    pub fn end(mut self) -> Result<()> {
        self.restore()
    }

    /// Keeps the present binding until `nvfio release`, for `user` too.
    pub(crate) fn keep(&mut self, user: Option<&nix::unistd::User>) -> Result<()> {
        self.revoke()?;
        self.record.grant = user.map(Grant::to);
        self.save_and_grant()?;
        self.record.bound = true;
        self.save()?;
        self.must_restore = false;
        Ok(())
    }

    /// Undoes all that nvfio did to the drive. One that it has no record of goes to the kernel's
    /// driver, in the default domain.
    pub(crate) fn release(device: PciDevice) -> Result<()> {
        let is_recorded = SavedDrive::of(device.address())?.is_some();
        if !is_recorded && device.owner() == Owner::Kernel {
            return Ok(());
        }
        let mut lease = Self::open(device)?;
        if !is_recorded {
            lease.record.original = kernel_binding("auto");
        }
        lease.bound_as = None;
        lease.must_restore = true;
        lease.restore()
    }

    fn restore(&mut self) -> Result<()> {
        if !self.must_restore {
            return Ok(());
        }
        let target = self.bound_as.clone().unwrap_or_else(|| self.record.original.clone());
        let outcome = self.move_to(&target, None).and_then(|()| match self.bound_as {
            Some(_) => self.save_and_grant(),
            None => self.forget(),
        });
        self.must_restore = false;
        outcome
    }

    fn forget(&mut self) -> Result<()> {
        self.revoke()?;
        names::remember(&Name::all_of(&self.device))?;
        names::changes(&self.record.names).iter().for_each(|it| tell(format_args!("nvfio: {it}")));
        SavedDrive::state_file(self.device.address()).clear()?;
        shared_access::update()
    }

    fn revoke(&mut self) -> Result<()> {
        self.record.grant.take().map_or(Ok(()), |grant| grant.revoke(&self.device))
    }

    fn save_and_grant(&mut self) -> Result<()> {
        if let Some(grant) = &mut self.record.grant {
            grant.note_owners(&self.device);
        }
        self.save()?;
        self.record.grant.iter().try_for_each(|grant| grant.apply(&self.device))?;
        shared_access::update()
    }

    fn save(&self) -> Result<()> {
        SavedDrive::state_file(self.device.address()).store(&self.record)
    }

    /// `poll_queues` is for the kernel's driver, in place of the machine's own setting.
    fn move_to(&mut self, target: &Binding, poll_queues: Option<u64>) -> Result<()> {
        let claim = Claim::take(self.device.clone())?;
        nvfio_driver::reclaim(&claim)?;
        let before = self.device.binding();
        let stays = before.driver == target.driver
            && poll_queues == self.record.poll_queues
            && (target.domain_type.is_none() || before.domain_type == target.domain_type);
        if stays {
            return Ok(claim.rebind(target)?);
        }

        // Anew, since a process can open a drive in spite of an exclusion.
        self.exclusion = None;
        let exclusion = usage::exclude_others(&self.device)?;
        if let Some(description) = Description::identified(&self.device) {
            // A drive that cannot be read can still be bound; what it holds is then unknown.
            let look = |ns: &KernelNamespace| Some((ns.nsid, signatures(ns).ok()?));
            if self.record.signatures.is_empty() {
                self.record.signatures = description.namespaces.iter().filter_map(look).collect();
            }
            self.record.description.get_or_insert(description);
        }
        names::remember(&self.record.names)?;
        // Until the old ones are gone, a kill must leave it set.
        self.record.poll_queues = poll_queues.or(self.record.poll_queues);
        self.save()?;
        self.must_restore = true;
        // In two steps: while the old nodes are open, the kernel would number the new ones anew.
        claim.rebind(&Binding { driver: None, ..before })?;
        drop(exclusion);
        // It must last until the driver has set the drive up.
        let _changed =
            poll_queues.map(|count| ChangedParameter::by(POLL_QUEUES, |_| count)).transpose()?;
        claim.rebind(target)?;
        self.record.poll_queues = poll_queues;

        if target.driver.as_deref() == Some(KERNEL_DRIVER) {
            self.wait_for_namespaces();
            // What could not be freed under vfio-pci.
            nvfio_driver::reclaim(&claim)?;
        }
        settle_udev();
        Ok(())
    }

    fn wait_for_namespaces(&self) {
        let expected = self.record.description.as_ref().map(|known| known.namespaces.len());
        wait_until(PROBE_LIMIT, || {
            // The kernel drops a controller that fails its probe.
            KernelController::of(&self.device).is_none_or(|controller| {
                let namespaces = controller.namespaces();
                controller.is_live()
                    && namespaces.len() >= expected.unwrap_or(0)
                    && namespaces.iter().all(KernelNamespace::has_nodes)
            })
        });
        if expected.is_none() {
            std::thread::sleep(SCAN_ALLOWANCE);
        }
    }
}

impl Drop for DriveLease {
    fn drop(&mut self) {
        if let Err(error) = self.restore() {
            let address = self.device.address();
            tell(format_args!(
                "nvfio: {error:#}\nnvfio: put it back with: sudo nvfio release {address}"
            ));
        }
    }
}
