//! `nvfio selftest`.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args};
use nvfio_guest::Guest;
use nvfio_host::process::INTERRUPTED;
use nvfio_host::programs::{self, Fio};
use nvfio_measure::SelfTest;
use nvfio_report::create_folder;
use nvfio_util::tell;

use crate::output::print;
use crate::session::new_folder;
use crate::version::VERSION;

const GUEST_DRIVE_BYTES: usize = 128 << 20;

#[derive(Args)]
#[command(group(ArgGroup::new("where").required(true).args(["devices", "vm"])))]
pub(crate) struct SelfTestFlags {
    /// The drives: a PCI address with an optional /NSID, or a node such as /dev/nvme0n1
    #[arg(long = "device", value_name = "DEV", num_args = 1.., value_delimiter = ',')]
    devices: Vec<String>,

    /// Test an emulated drive in a QEMU guest
    #[arg(long)]
    vm: bool,

    /// Test writes too, which destroy what is on the drives. With serials, only on the drives that
    /// have them
    #[arg(long, value_name = "SERIALS", num_args = 0..=1, require_equals = true, value_delimiter = ',')]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    destroy_data: Option<Vec<String>>,

    /// Test that the IOMMU stops a read to a page that is no longer mapped. The kernel logs a fault,
    /// and some drives stop until they are reset
    #[arg(long)]
    protection: bool,

    /// Print the results as JSON
    #[arg(long)]
    json: bool,

    /// The folder for a bug report [default: nvfio-selftest-DATE-TIME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// The plugin, where it is neither beside the command nor installed
    #[arg(long, value_name = "PATH")]
    engine: Option<PathBuf>,
}

impl SelfTestFlags {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let out = &self.out.clone().unwrap_or_else(|| new_folder("selftest"));
        SelfTest::check_out(out)?;
        let (fio, engine) = (Fio::find()?, programs::engine(self.engine.as_deref())?);
        fio.try_engine(&engine)?;
        create_folder(out)?;
        let status =
            if self.vm { self.run_in_guest(out, engine) } else { self.run_here(out, fio, engine) };
        // A folder with results stays.
        let _ = fs::remove_dir(out);
        Ok(status?.unwrap_or(INTERRUPTED).into())
    }

    fn run_here(&self, out: &Path, fio: Fio, engine: PathBuf) -> Result<Option<u8>> {
        let (devices, destroy_data) = (&self.devices, self.destroy_data.as_deref());
        let tests_protection = self.protection;
        let test = SelfTest {
            devices,
            destroy_data,
            tests_protection,
            out,
            fio,
            engine,
            version: VERSION,
        };
        let Some(results) = test.run()? else { return Ok(None) };
        print(if self.json {
            serde_json::to_string_pretty(&results)?
        } else {
            results.to_string()
        })?;
        tell(format_args!("For a bug report: {}", out.display()));
        ensure!(results.has_tested_any(), "no mode can run here. `nvfio doctor` says why");
        Ok(Some(u8::from(!results.has_passed())))
    }

    /// On a drive of random bytes, so that a read from a wrong place shows.
    fn run_in_guest(&self, out: &Path, engine: PathBuf) -> Result<Option<u8>> {
        let (image, mut bytes) = (tempfile::NamedTempFile::new()?, vec![0; GUEST_DRIVE_BYTES]);
        fastrand::fill(&mut bytes);
        fs::write(&image, bytes)?;
        let drives = vec![format!("file={}", image.path().display()).parse()?];
        let guest = Guest { drives, shares: vec![out.into()], ..Guest::default() };

        let mut command = vec![std::env::current_exe()?.into_os_string()];
        command.extend(["selftest", "--device=01:00.0", "--out"].map(OsString::from));
        command.extend([out.into(), "--engine".into(), engine.into()]);
        let flags = [
            (self.destroy_data.is_some(), "--destroy-data"),
            (self.protection, "--protection"),
            (self.json, "--json"),
        ];
        command
            .extend(flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag.into()));
        guest.run(&command)
    }
}
