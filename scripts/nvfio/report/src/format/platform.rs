//! The platform in words.

use std::fmt;

use super::run::{DriveRecord, Link, Origin, Platform};
use crate::text;

impl Origin {
    /// What goes with every figure that is not from hardware.
    pub(crate) fn warning(self) -> Option<&'static str> {
        match self {
            Self::Hardware => None,
            Self::Emulated => Some("Emulated drive: these figures say nothing about hardware."),
            Self::Simulated => Some("Simulated drive: these figures say nothing about hardware."),
        }
    }
}

impl Platform {
    /// `8 × Samsung PM9A3`.
    pub(crate) fn drives_in_words(&self) -> String {
        let alike = self.drives.chunk_by(|a, b| a.model == b.model).map(|drives| match drives {
            [drive] => drive.model.clone(),
            _ => format!("{} × {}", drives.len(), drives[0].model),
        });
        alike.collect::<Vec<_>>().join(", ")
    }

    /// A name and a value for all that is known, but for the drives.
    pub(crate) fn machine_facts(&self) -> impl Iterator<Item = (String, String)> {
        let machine = [
            ("CPU", Some(format!("{} × {}", self.cpus, self.cpu))),
            ("Governor", self.governor.clone()),
            ("Virtual machine", self.guest.clone()),
            ("Kernel", Some(self.kernel.clone())),
            ("Kernel command line", Some(self.kernel_command_line.clone())),
            ("IOMMU", self.iommu.clone()),
            ("IOMMU setting", self.iommu_setting.clone()),
            ("fio", Some(self.fio.clone())),
            ("nvfio", Some(self.nvfio.clone())),
        ];
        machine.into_iter().filter_map(|(name, value)| Some((name.into(), value?)))
    }

    /// The same with the drives.
    pub(crate) fn facts(&self) -> Vec<(String, String)> {
        let drive = |drive: &DriveRecord| (format!("Drive {}", drive.device), drive.describe());
        let settings = self.drives.iter().filter(|drive| !drive.settings.is_empty());
        let settings = settings
            .map(|drive| (format!("Settings of {}", drive.device), drive.settings.join(", ")));
        self.machine_facts().chain(self.drives.iter().map(drive)).chain(settings).collect()
    }

    /// Each fact that is otherwise on the `other` platform.
    pub(crate) fn differences(&self, other: &Self) -> Vec<String> {
        let mut facts = std::collections::BTreeMap::<String, [Option<String>; 2]>::new();
        for (side, [ours, theirs]) in [[self, other], [other, self]].into_iter().enumerate() {
            let mut platform = ours.clone();
            // A run may not have been able to read them.
            let has_settings = |device: &str| {
                theirs.drives.iter().any(|it| it.device == device && !it.settings.is_empty())
            };
            let unmatched = platform.drives.iter_mut().filter(|it| !has_settings(&it.device));
            unmatched.for_each(|drive| drive.settings.clear());
            for (name, value) in platform.facts() {
                facts.entry(name).or_default()[side] = Some(value);
            }
        }
        let changed = facts.into_iter().filter(|(_, [old, new])| old != new);
        changed
            .map(|(name, values)| {
                let [old, new] = values.map(|value| value.unwrap_or("none".into()));
                format!("{name}: was {old}, is {new}")
            })
            .collect()
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} GT/s ×{}", self.gigatransfers, self.width)
    }
}

impl DriveRecord {
    fn describe(&self) -> String {
        let parts = [
            Some(self.model.clone()),
            match self.origin {
                Origin::Hardware => None,
                Origin::Emulated => Some("emulated".into()),
                Origin::Simulated => Some("simulated".into()),
            },
            Some(format!("serial {}", self.serial)),
            Some(format!("firmware {}", self.firmware)),
            self.capacity.map(text::capacity),
            self.block_size.map(|bytes| format!("{bytes}-byte blocks")),
            self.link.map(|link| format!("PCIe {link}")),
            self.link.and_then(|link| link.max_payload).map(|size| format!("{size}-byte payloads")),
            self.numa_node.map(|node| format!("NUMA node {node}")),
            self.job_cpus.as_ref().map(|cpus| format!("jobs on CPUs {cpus}")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}
