//! The options that decide which commands a job sends. They are spelt, and mean, as in SPDK's plugin
//! and fio's `io_uring_cmd`.

use nvfio_driver::{Operation, PiOptions, SglOptions};

/// SPDK's default for `sge_size`.
const ELEMENT_SIZE: usize = 4096;

/// One job's choice of commands.
#[derive(Debug, Clone, Copy, Default)]
#[allow(missing_docs, reason = "`OPTIONS` has the help for each")]
pub struct CommandOptions {
    pub pi: PiOptions,
    pub metadata_size: Option<usize>,
    pub zone_append: bool,
    pub initial_zone_reset: bool,
    /// `None` is `write`.
    pub write_mode: Option<Operation>,
    pub compares: bool,
    pub deallocates_zeroes: bool,
    pub read_fua: bool,
    pub write_fua: bool,
    pub uses_sgl: bool,
    pub element_size: Option<usize>,
    pub keeps_elements_apart: bool,
}

/// The values of `write_mode`.
const WRITE_MODES: [(&str, Option<Operation>); 4] = [
    ("write", None),
    ("zeroes", Some(Operation::WriteZeroes)),
    ("uncor", Some(Operation::WriteUncorrectable)),
    ("verify", Some(Operation::Verify)),
];

impl CommandOptions {
    /// What a job's writes become.
    pub fn write(&self) -> Operation {
        let plain = if self.zone_append { Operation::ZoneAppend } else { Operation::Write };
        self.write_mode.unwrap_or(plain)
    }

    /// As in SPDK, elements that follow one another in memory are merged unless that is disabled.
    pub fn sgl(&self) -> Option<SglOptions> {
        let mut sgl = SglOptions::default();
        sgl.element_size =
            self.keeps_elements_apart.then(|| self.element_size.unwrap_or(ELEMENT_SIZE));
        self.uses_sgl.then_some(sgl)
    }

    /// The option that chooses [`write`](Self::write), unless that is the Write command.
    pub fn write_option(&self) -> Option<String> {
        match WRITE_MODES.iter().find(|(_, mode)| mode.is_some() && *mode == self.write_mode) {
            Some((name, _)) => Some(format!("write_mode={name}")),
            None => self.zone_append.then(|| "zone_append=1".into()),
        }
    }

    /// The value of `pi_chk`.
    pub fn checks(&self) -> String {
        let PiOptions { checks_guard, checks_reference_tag, checks_application_tag, .. } = self.pi;
        let all = [
            (checks_guard, "GUARD"),
            (checks_reference_tag, "REFTAG"),
            (checks_application_tag, "APPTAG"),
        ];
        Vec::from_iter(all.into_iter().filter_map(|(is_on, name)| is_on.then_some(name))).join("|")
    }

    pub(crate) fn set_checks(&mut self, text: &str) -> Result<(), String> {
        let pi = &mut self.pi;
        (pi.checks_guard, pi.checks_reference_tag, pi.checks_application_tag) = Default::default();
        for field in text.split([',', '|', ' ']) {
            match field.to_ascii_uppercase().as_str() {
                "GUARD" => pi.checks_guard = true,
                "REFTAG" => pi.checks_reference_tag = true,
                "APPTAG" => pi.checks_application_tag = true,
                "" | "NONE" | "0" => {}
                _ => return Err(format!("\"{field}\" is not GUARD, REFTAG or APPTAG")),
            }
        }
        Ok(())
    }
}

pub(crate) fn write_mode(text: &str) -> Result<Option<Operation>, String> {
    let mode = WRITE_MODES.into_iter().find(|(name, _)| *name == text).map(|(_, mode)| mode);
    mode.ok_or_else(|| format!("\"{text}\" is not write, zeroes, uncor or verify"))
}

/// Whether `verify_mode` is `compare`.
pub(crate) fn compares(text: &str) -> Result<bool, String> {
    match text {
        "read" | "compare" => Ok(text == "compare"),
        _ => Err(format!("\"{text}\" is not read or compare")),
    }
}

/// An application tag or its mask.
pub(crate) fn tag(text: &str) -> Result<u16, String> {
    let parsed = match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u16::from_str_radix(digits, 16),
        None => text.parse(),
    };
    parsed.map_err(|_| format!("\"{text}\" is not a number from 0 to 0xffff"))
}
