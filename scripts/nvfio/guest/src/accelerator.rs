//! The three ways in which QEMU runs the guest's CPU.

/// What executes the guest's instructions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Accelerator {
    Kvm,
    Emulation,
    /// Emulation in which a nanosecond is one instruction.
    Counting,
}

impl Accelerator {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kvm => "kvm",
            Self::Emulation => "tcg",
            Self::Counting => "icount",
        }
    }
}

/// What runs this process, if it is in the guest. Drives and IOMMU are emulated under all three.
pub fn inside() -> Option<Accelerator> {
    let name = std::fs::read_to_string("/run/nvfio-guest").ok()?;
    [Accelerator::Kvm, Accelerator::Emulation, Accelerator::Counting]
        .into_iter()
        .find(|accelerator| accelerator.name() == name.trim())
}
