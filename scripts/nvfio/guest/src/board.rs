//! The guest's CPUs, memory and IOMMU, and what its kernel is told of them.

use std::path::PathBuf;

use anyhow::Result;

use crate::kernel::Kernel;
use crate::qemu::{self, Qemu};
use crate::{Accelerator, EmulatedDrive, Guest, Iommu, IommuModel, cache, clock};

/// Leaves out what protects or tests a real machine, and only costs an emulated one time.
const QUICK_BOOT: &str = "mitigations=off cryptomgr.notests nokaslr init_on_alloc=0 audit=0 \
                          nosoftlockup nowatchdog rodata=off noreplace-smp lsm=lockdown,capability";

const END_ON_STALLS: &str =
    " sysctl.kernel.panic_on_rcu_stall=1 sysctl.kernel.max_rcu_stall_to_panic=3";

impl Guest {
    /// Whether the guest gets one more CPU, number 0, on which no program runs.
    ///
    /// Whenever an emulated CPU restores its floating-point state, QEMU rewrites flags of CPU 0
    /// without a lock (`cpu_clear_ignne`). That can undo an entry to a KVM guest there, or an exit,
    /// and the machine resets.
    fn isolates_first_cpu(&self, accelerator: Accelerator) -> bool {
        self.nested && accelerator == Accelerator::Emulation && self.cpus > 1
    }

    fn is_scalable(&self) -> bool {
        matches!(self.iommu_model, IommuModel::IntelScalable | IommuModel::IntelFirstStage)
    }

    fn cpu_count(&self, accelerator: Accelerator) -> u8 {
        if self.count { 1 } else { self.cpus + u8::from(self.isolates_first_cpu(accelerator)) }
    }

    /// QEMU with all but the drives, the files and the kernel.
    pub(crate) fn board(&self, kernel: &Kernel, accelerator: Accelerator) -> Result<Qemu> {
        // On two CPUs of QEMU 7.2, a kernel that runs KVM guests often crashes.
        let needs_newer = self.nested
            || !self.assigned.is_empty()
            || self.drives.iter().any(EmulatedDrive::has_placement);
        let program: PathBuf = match self.iommu_model {
            _ if kernel.is_arm => cache::fetch("qemu-arm")?.join("qemu"),
            IommuModel::Intel if !needs_newer => qemu::PROGRAM.into(),
            _ => cache::fetch("qemu-x86")?.join("qemu"),
        };
        let mut qemu = Qemu::new(&program);
        if accelerator == Accelerator::Counting {
            qemu.count_instructions();
        }
        // QEMU before 8.1 drops memory barriers where there can be only one CPU. Its drives run on
        // another thread all the same, and would then miss a shadow doorbell now and then.
        let cpus = self.cpu_count(accelerator);
        let most = if accelerator == Accelerator::Emulation { cpus.max(2) } else { cpus };
        qemu.option("-smp", format!("cpus={cpus},maxcpus={most}"));
        qemu.option("-m", format!("{}M", self.memory >> 20));
        if !self.assigned.is_empty() {
            // A lent drive's host must see it, and the other ways are measured on the same kind.
            let size = self.memory >> 20;
            let mut memory = format!("memory-backend-memfd,id=ram,share=on,size={size}M");
            if let Some((pages, node)) = self.host_hugepages {
                memory += &format!(",hugetlb=on,hugetlbsize={}", pages.bytes());
                memory.extend(node.map(|node| format!(",policy=bind,host-nodes={node}")));
            }
            qemu.option("-object", memory);
            qemu.option("-machine", "memory-backend=ram");
        }
        if kernel.is_arm {
            let iommu = if self.iommu == Iommu::None { "none" } else { "smmuv3" };
            qemu.option("-machine", format!("virt,gic-version=3,iommu={iommu}"));
            qemu.option("-cpu", "neoverse-n1");
        } else {
            self.add_x86_board(accelerator, &mut qemu);
        }
        Ok(qemu)
    }

    fn add_x86_board(&self, accelerator: Accelerator, qemu: &mut Qemu) {
        // Under KVM, interrupt remapping needs the I/O APIC in QEMU.
        let engine = match accelerator {
            Accelerator::Kvm => "kvm,kernel-irqchip=split",
            Accelerator::Emulation | Accelerator::Counting => "tcg",
        };
        qemu.option("-machine", "q35,sata=off,smbus=off,smm=off,i8042=off");
        qemu.option("-accel", engine);
        // Offered "fast" string instructions, Linux and libc copy byte by byte when emulated.
        let is_native = accelerator == Accelerator::Kvm;
        qemu.option("-cpu", if is_native { "max" } else { "max,-erms,-fsrm" });
        // Drives are pulled through PCIe's own hot-plug, which the kernel has.
        qemu.option("-global", "ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off");
        if self.iommu != Iommu::None {
            // In caching mode the guest tells QEMU of every mapping, for it to pass on.
            // In scalable mode, QEMU 11 otherwise goes on passing a drive through that has left identity.
            let is_caching = !self.assigned.is_empty() || self.is_scalable();
            let caching = if is_caching { ",caching-mode=on" } else { "" };
            let intel = format!("intel-iommu,intremap=on,aw-bits={}{caching}", self.address_width);
            qemu.device(match self.iommu_model {
                IommuModel::Intel => intel,
                IommuModel::IntelScalable => format!("{intel},scalable-mode=on"),
                IommuModel::IntelFirstStage => format!("{intel},scalable-mode=on,fsts=on"),
                IommuModel::Amd => "amd-iommu,intremap=on,dma-remap=on".to_owned(),
            });
        }
    }

    pub(crate) fn kernel_arguments(&self, kernel: &Kernel, accelerator: Accelerator) -> String {
        let iommu = match self.iommu {
            Iommu::Strict => "intel_iommu=on iommu.passthrough=0 iommu.strict=1",
            Iommu::Lazy => "intel_iommu=on iommu.passthrough=0 iommu.strict=0",
            Iommu::Passthrough => "intel_iommu=on iommu.passthrough=1",
            Iommu::None => "intel_iommu=off",
        };
        let iommu =
            format!("{iommu}{}", if self.is_scalable() { " intel_iommu=sm_on" } else { "" });
        let clock = (!kernel.is_arm).then(|| clock::kilohertz(accelerator)).flatten();
        let clock = clock.map(|rate| format!("tsc_early_khz={rate}"));
        let console = if kernel.is_arm { "ttyAMA0" } else { "ttyS0" };
        let cpus = self.cpu_count(accelerator);
        let isolation = if self.isolates_first_cpu(accelerator) { " isolcpus=0" } else { "" };
        // An emulated CPU rarely stops taking interrupts. The guest then ends, and does not hang.
        let may_stall = accelerator == Accelerator::Emulation && cpus > 1 && !self.nested;
        let stalls = if may_stall { END_ON_STALLS } else { "" };
        let Self { hugepages_2m, hugepages_1g, .. } = self;
        let arguments = format!(
            "console={console} quiet panic=-1 norandmaps tsc=reliable {} no_timer_check {iommu} \
             {QUICK_BOOT}{stalls} \
             nr_cpus={cpus}{isolation} nvme.poll_queues={cpus} transparent_hugepage=always \
             hugepagesz=1G hugepages={hugepages_1g} hugepagesz=2M hugepages={hugepages_2m} {}",
            clock.unwrap_or_default(),
            self.append.join(" ")
        );
        arguments.trim_end().to_owned()
    }
}
