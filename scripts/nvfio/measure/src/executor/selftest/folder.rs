//! The self-test's folder, which users send us. It names neither their drives nor their machine.

use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use nvfio_host::kernel_log::LogLine;
use nvfio_report::{create_folder, write_whole};

use super::reference::Reference;
use super::results::SelfTestResults;
use crate::executor::platform::UNKNOWN;

const LEFT_OUT: &str = "(left out)";
/// Of Identify Controller and Namespace: serial numbers, unique identifiers and the vendor's bytes.
const PRIVATE_FIELDS: [&[Range<usize>]; 2] =
    [&[4..24, 112..128, 768..1024, 3072..4096], &[104..128, 384..4096]];
/// The words of the kernel's command line that have one of these are kept.
const KERNEL_OPTIONS: [&str; 6] = ["iommu", "smmu", "hugepage", "nvme.", "pci=", "mem_encrypt"];

pub(super) fn check_unused(out: &Path) -> Result<()> {
    let is_empty = out.read_dir().map_or(!out.exists(), |mut entries| entries.next().is_none());
    ensure!(
        is_empty,
        "{} is there already, and is no empty folder. Choose another --out",
        out.display()
    );
    Ok(())
}

struct PrivateNames {
    serials: Vec<String>,
    host: String,
}

impl PrivateNames {
    fn leave_out(&self, text: &str) -> String {
        let text = self.serials.iter().fold(text.to_owned(), |text, it| text.replace(it, LEFT_OUT));
        // A host's name may be short, so it counts only as a whole word.
        let ends_word = |letter: char| !letter.is_alphanumeric() && letter != '-';
        let replace = |word: &str| match word.trim_end_matches(ends_word) {
            name if name == self.host && !name.is_empty() => word.replacen(name, LEFT_OUT, 1),
            _ => word.to_owned(),
        };
        text.split_inclusive(ends_word).map(replace).collect()
    }
}

/// Takes the private names out of `results`, and writes them with the rest.
pub(super) fn write(
    out: &Path,
    results: &mut SelfTestResults,
    references: &[Reference],
    log: &[LogLine],
) -> Result<()> {
    let platform = &mut results.platform;
    let serials = platform
        .drives
        .iter_mut()
        .map(|drive| std::mem::replace(&mut drive.serial, LEFT_OUT.into()));
    let host = nix::sys::utsname::uname()?.nodename().to_string_lossy().into_owned();
    let names = PrivateNames {
        serials: serials.filter(|serial| !serial.is_empty() && serial != UNKNOWN).collect(),
        host: host.split('.').next().unwrap_or_default().to_owned(),
    };
    let options = platform.kernel_command_line.split_whitespace();
    let options = options.filter(|word| KERNEL_OPTIONS.iter().any(|name| word.contains(name)));
    platform.kernel_command_line = names.leave_out(&Vec::from_iter(options).join(" "));
    let checks = results.setups.iter_mut().flat_map(|setup| &mut setup.checks);
    checks
        .chain([&mut results.afterwards])
        .for_each(|check| check.found = names.leave_out(&check.found));

    create_folder(out)?;
    let log: String = log.iter().map(|line| names.leave_out(&line.text) + "\n").collect();
    write_whole(&out.join("kernel.log"), log.as_bytes())?;
    for (number, reference) in (1..).zip(references) {
        let pages = ["controller", "namespace"].into_iter().zip(reference.identify);
        for ((structure, mut page), private) in pages.zip(PRIVATE_FIELDS) {
            private.iter().for_each(|field| page[field.clone()].fill(0));
            write_whole(&out.join(format!("identify-{structure}-{number}.bin")), &page)?;
        }
    }
    write_whole(&out.join("selftest.txt"), format!("{results}\n").as_bytes())?;
    write_whole(&out.join("selftest.json"), serde_json::to_string_pretty(results)?.as_bytes())
}
