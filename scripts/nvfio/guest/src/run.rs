//! From a guest's options to its command's exit status.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Result, ensure};
use nvfio_host::process::Interrupt;
use nvfio_util::tell;

use crate::kernel::Kernel;
use crate::{Accelerator, Guest, kvm, session};

/// On bare metal, a KVM guest that has not booted by now never will.
const TRIAL_LIMIT: Duration = Duration::from_secs(20);
/// The same where KVM was asked for, since it may be nested and slow.
const NESTED_TRIAL_LIMIT: Duration = Duration::from_secs(180);

impl Guest {
    /// Runs `command` in the guest as root, in this folder and environment. Its output goes to
    /// ours, and its exit status is returned; `None` if a signal to us ended it.
    pub fn run(&self, command: &[OsString]) -> Result<Option<u8>> {
        ensure!(cfg!(target_arch = "x86_64"), "the guest needs an x86-64 host");
        self.check()?;
        let kernel = Kernel::choose(self.kernel.as_deref())?;
        ensure!(
            !kernel.is_arm || self.root.is_some(),
            "an Arm kernel needs Arm programs. Pass --root"
        );
        let accelerator = if self.count {
            Accelerator::Counting
        } else if !kernel.is_arm && kvm::is_used(self, || self.try_kvm(&kernel))? {
            Accelerator::Kvm
        } else {
            Accelerator::Emulation
        };
        let interrupt = Interrupt::catch()?;
        let boot = || {
            let qemu = self.machine(&kernel, accelerator, command)?;
            session::run(qemu, self.timeout, drop, || interrupt.happened())
        };
        // Under emulation on a busy host, the kernel now and then crashes as it patches its own code.
        let status = boot().or_else(|error| {
            if !error.is::<session::EarlyPanic>() {
                return Err(error);
            }
            tell(format_args!("nvfio: {}, and is tried once more", session::EarlyPanic));
            boot()
        });
        if interrupt.happened() { Ok(None) } else { status.map(Some) }
    }

    /// Boots the smallest guest, so that a host that is short of memory does not blame its KVM.
    fn try_kvm(&self, kernel: &Kernel) -> Result<()> {
        let mut trial = Self { cpus: 1, hugepages_2m: 0, hugepages_1g: 0, ..Self::default() };
        trial.memory = trial.least_memory();
        let qemu = trial.machine(kernel, Accelerator::Kvm, &["true".into()])?;
        let limit = if self.kvm { NESTED_TRIAL_LIMIT } else { TRIAL_LIMIT };
        session::run(qemu, limit, drop, || false).map(drop)
    }
}
