//! Which set-up each question compares with which.

use super::labels::Variant;
use crate::format::cell::{Mode, Settings};
use crate::format::question::Question;

impl Question {
    /// Whether the question is answered by comparing runs of these two cells.
    pub fn compares(self, subject: &Settings, base: &Settings) -> bool {
        self.is_base_for(&Variant::of(subject), &Variant::of(base))
    }

    pub(super) fn is_base_for(self, subject: &Variant, base: &Variant) -> bool {
        let but = |change: &dyn Fn(&mut Variant)| {
            let mut changed = subject.clone();
            change(&mut changed);
            changed == *base
        };
        let is_other = base != subject;
        match self {
            Self::Assign => {
                let is_alike = base.mode == subject.mode
                    || !base.mode.is_kernel() && !subject.mode.is_kernel();
                subject.assign.is_guest()
                    && !base.assign.is_guest()
                    && is_alike
                    && base.policy.is_none()
            }
            _ if base.assign != subject.assign => false,
            Self::Iommu => {
                base.mode == Mode::Phys && matches!(subject.mode, Mode::Vfio | Mode::Iommufd)
            }
            Self::Api => subject.mode == Mode::Iommufd && but(&|it| it.mode = Mode::Vfio),
            Self::PageSize => is_other && but(&|it| it.page_size = base.page_size),
            Self::Reach => but(&|it| it.page_size = base.page_size),
            Self::Policy => is_other && but(&|it| (it.policy, it.sidecore) = (None, false)),
            Self::Copy => {
                subject.policy.as_deref() == Some("copy")
                    && but(&|it| it.policy = Some("strict".into()))
            }
            Self::Mapping => false,
            // The kernel's other engines are compared with io_uring alone.
            Self::Kernel => {
                is_other
                    && base.mode.is_kernel()
                    && (!subject.mode.is_kernel() || base.mode == Mode::IoUring)
            }
            Self::Domain => is_other && but(&|it| it.domain = None),
        }
    }

    /// Whether it cannot be answered without cells like this one.
    pub(crate) fn needs(self, cell: &Settings) -> bool {
        let translates = matches!(cell.mode, Mode::Vfio | Mode::Iommufd | Mode::Sim);
        match self {
            Self::Iommu => cell.mode == Mode::Phys || cell.mode == Mode::Vfio,
            Self::Api
            | Self::PageSize
            | Self::Reach
            | Self::Policy
            | Self::Copy
            | Self::Mapping => translates,
            Self::Kernel => cell.mode.is_kernel(),
            Self::Domain => cell.mode.is_kernel() && cell.domain.as_deref() != Some("identity"),
            Self::Assign => cell.assign.is_guest(),
        }
    }
}
