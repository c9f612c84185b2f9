//! What memory encryption rules out.

use std::fs;

use nvfio_util::attribute;

use crate::dma::Error;
use crate::pci::PciAddress;

/// What the kernel shows of the processor and of itself.
struct KernelFacts {
    flags: String,
    release: String,
    command_line: String,
}

impl KernelFacts {
    fn this() -> Self {
        let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        Self {
            flags: cpus.lines().find(|line| line.starts_with("flags")).unwrap_or_default().into(),
            release: attribute("/proc/sys/kernel/osrelease").unwrap_or_default(),
            command_line: attribute("/proc/cmdline").unwrap_or_default(),
        }
    }

    fn has(&self, flag: &str) -> bool {
        self.flags.split_whitespace().any(|found| found == flag)
    }

    /// The kind under which a device must use other addresses than the physical ones.
    fn encryption(&self) -> Option<&'static str> {
        // Before Linux 5.17, the flag tells only that the processor could.
        let release = self.release.split('.').take(2).filter_map(|part| part.parse::<u32>().ok());
        let is_on = release.ge([5, 17]) || self.command_line.contains("mem_encrypt=on");
        let kinds = [
            (self.has("tdx_guest"), "TDX"),
            (self.has("sev") && self.has("hypervisor"), "SEV"),
            (self.has("sme") && is_on, "SME"),
        ];
        kinds.into_iter().find_map(|(is_found, kind)| is_found.then_some(kind))
    }
}

/// Whether the kernel gives no device an identity domain.
pub fn refuses_identity_domains() -> bool {
    let machine = KernelFacts::this();
    machine.has("sev_snp") && !machine.has("hypervisor")
}

/// Fails where a physical address does not lead a device to the data at it.
pub(super) fn check_physical_addresses(address: PciAddress) -> Result<(), Error> {
    if refuses_identity_domains() {
        return Err(Error::NoIdentityDomain(address));
    }
    KernelFacts::this().encryption().map_or(Ok(()), |kind| Err(Error::Encrypted { address, kind }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_encryption_that_is_on_counts() {
        for (flags, release, command_line, kind) in [
            ("smep sev sev_es", "6.8.0-31", "", None),
            ("smep sme", "6.8.0-31", "", Some("SME")),
            ("sme sev", "4.18.0-553.el8", "quiet", None),
            ("sme sev", "5.14.0-427.el9", "quiet mem_encrypt=on", Some("SME")),
            ("hypervisor sev", "5.15.0", "", Some("SEV")),
            ("hypervisor tdx_guest", "6.8.0", "", Some("TDX")),
        ] {
            let [flags, release, command_line] = [flags, release, command_line].map(String::from);
            assert_eq!(KernelFacts { flags, release, command_line }.encryption(), kind);
        }
    }
}
