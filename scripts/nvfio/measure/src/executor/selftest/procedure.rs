//! The whole self-test, step by step.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use nix::unistd::geteuid;
use nvfio_driver::Policy;
use nvfio_driver::pci::{Binding, PciDevice};
use nvfio_host::iommu::DriveIommu;
use nvfio_host::kernel_log::{KernelLog, LogLine};
use nvfio_host::process::Interrupt;
use nvfio_host::programs::Fio;
use nvfio_report::{Mode, Origin, Problem};
use nvfio_util::tell;

use super::reference::{DataRange, PAGE, Reference, check_through_kernel};
use super::results::{CheckName, CheckStatus, SelfCheck, SelfTestResults, TestedSetup};
use super::setups::{attach, pages_of, references, runs, set_up};
use super::{checks, folder, protection};
use crate::executor::assigned::{AssignOptions, Guests};
use crate::executor::drives::LocalDrives;
use crate::executor::launcher::{Launcher, RunEnding};
use crate::executor::order::confirm_destruction;
use crate::executor::platform;
use crate::fio::invocation::Invocation;
use crate::plan::grid::label;

/// The engine's IOPS as a multiple of the kernel's. The kernel may be in a strict domain, and an
/// emulated drive shares its CPU.
const LEAST_RATIOS: [f64; 2] = [0.5, 0.1];
const HIGHEST_RATIO: f64 = 30.0;
/// A disturbance can spoil one run.
const RUNS_FOR_A_FIGURE: usize = 3;

/// What `nvfio selftest` was asked for.
pub struct SelfTest<'a> {
    pub devices: &'a [String],
    /// With the serials that it is limited to, if any.
    pub destroy_data: Option<&'a [String]>,
    pub tests_protection: bool,
    pub out: &'a Path,
    pub fio: Fio,
    pub engine: PathBuf,
    pub version: &'a str,
}

impl SelfTest<'_> {
    /// Fails if a folder cannot be written to `out`.
    pub fn check_out(out: &Path) -> Result<()> {
        folder::check_unused(out)
    }

    /// Puts the drives back, and writes the folder. `None` if it was interrupted.
    pub fn run(self) -> Result<Option<SelfTestResults>> {
        let mut drives = LocalDrives::open(self.devices, None)?;
        ensure!(
            !drives.controllers().is_empty(),
            "the kernel has no driver for the simulator. Name a drive, or pass --vm"
        );
        ensure!(
            geteuid().is_root(),
            "the self-test moves the drive between drivers. Run it with sudo, or pass --vm"
        );
        let at_stake = drives.take(self.destroy_data.is_some())?;
        confirm_destruction(&at_stake, self.destroy_data)?;
        let devices = drives.controllers().to_vec();
        let bindings: Vec<_> = devices.iter().map(PciDevice::binding).collect();
        let runs = runs(&drives)?;
        let platform = platform::describe(&self.fio, self.version, drives.drives(), &runs)?;
        let iommus =
            drives.namespaces().iter().map(|&(index, _)| DriveIommu::of(&devices[index])).collect();
        let is_emulated = platform.drives.iter().any(|drive| drive.origin != Origin::Hardware);

        let (interrupt, log) = (
            Interrupt::catch()?,
            KernelLog::open(devices.iter().map(PciDevice::address).collect())?,
        );
        let references = references(&mut drives, self.destroy_data.map(|_| runs.len()))?;
        let guests = Guests::new(AssignOptions::default(), &[]);
        let (fio, engine, warnings) = (self.fio, self.engine, BTreeSet::new());
        let launcher = Launcher { guests, drives, fio, engine, trace: None, interrupt, warnings };
        let least_ratio = LEAST_RATIOS[usize::from(is_emulated)];
        let (error_log_entries, written) = Default::default();
        let mut tester =
            Tester { launcher, references, log, least_ratio, error_log_entries, written };
        let Some(mut setups) = tester.test_all(&runs, self.tests_protection)? else {
            return Ok(None);
        };
        let unchanged = tester.check_data(&mut setups);

        let Tester { launcher, references, mut log, .. } = tester;
        let restored = launcher
            .drives
            .restore()
            .and(unchanged)
            .and_then(|()| check_bindings(&devices, &bindings));
        let afterwards = CheckName::Restored.judged(restored);
        let statuses = setups.iter().map(|setup| setup.status).chain([afterwards.status]);
        let passed = statuses.max() != Some(CheckStatus::Fail);
        let notes = notes(&references, is_emulated);
        let mut results = SelfTestResults { passed, setups, afterwards, notes, platform, iommus };
        log.news();
        folder::write(self.out, &mut results, &references, &log.lines)?;
        Ok(Some(results))
    }
}

fn check_bindings(devices: &[PciDevice], before: &[Binding]) -> Result<String> {
    for (device, before) in devices.iter().zip(before) {
        let (address, now) = (device.address(), device.binding());
        ensure!(now == *before, "{address} was bound as {before:?}, and is now {now:?}");
    }
    Ok("the drives are bound as they were, and the kernel finds the same data".into())
}

fn notes(references: &[Reference], is_emulated: bool) -> Vec<String> {
    let blank = "The blocks that were read are blank, so a read from a wrong place would not have \
                 shown. --destroy-data writes some first.";
    let emulated = "Emulated drive: this says nothing about hardware.";
    let notes = [(references.iter().any(Reference::is_blank), blank), (is_emulated, emulated)];
    notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_owned()).collect()
}

struct Tester {
    launcher: Launcher,
    /// By target.
    references: Vec<Reference>,
    log: KernelLog,
    least_ratio: f64,
    /// By controller: the entries that its error log had gained at the last look.
    error_log_entries: Vec<u128>,
    /// What nvfio wrote, each with its set-up and target.
    written: Vec<(usize, usize, Vec<DataRange>)>,
}

impl Tester {
    /// `runs` starts with the kernel's. `None` if it was interrupted.
    fn test_all(
        &mut self,
        runs: &[Invocation],
        tests_protection: bool,
    ) -> Result<Option<Vec<TestedSetup>>> {
        let kernel_iops = match set_up(&mut self.launcher, &runs[0])? {
            None => self.iops(&runs[0])?,
            Some(problem) => Err(problem),
        };
        let (health, runs) = (self.launcher.drives.health(), &runs[1..]);
        let entries =
            |it: &PciDevice| health.get(&it.address()).map_or(0, |it| it.error_log_entries());
        self.error_log_entries = self.launcher.drives.controllers().iter().map(entries).collect();
        let mut setups = Vec::new();
        for (index, run) in runs.iter().enumerate() {
            tell(format_args!(
                "[{}/{}] {} {}",
                index + 1,
                runs.len(),
                run.cell.mode,
                pages_of(&run.cell)
            ));
            let mut setup = TestedSetup::new(run.cell.mode, pages_of(&run.cell).bytes() as u64);
            setup.add(self.test(index, run, &kernel_iops)?);
            setups.push(setup);
            if self.launcher.interrupt.happened() {
                return Ok(None);
            }
        }
        // An IOMMU that does not translate would have failed the reads, so the stray one stays with us.
        for (run, setup) in runs.iter().zip(&mut setups).filter(|_| tests_protection) {
            let has_read = setup
                .checks
                .iter()
                .any(|it| it.name == CheckName::Reads && it.status == CheckStatus::Pass);
            if setup.mode != Mode::Phys
                && !pages_of(&run.cell).is_huge()
                && setup.status == CheckStatus::Pass
                && has_read
            {
                setup.add(self.test_protection(run)?);
            }
        }
        Ok(Some(setups))
    }

    fn iops(&mut self, run: &Invocation) -> Result<Result<f64, Problem>> {
        Ok(match self.launcher.run(&[run])?.pop() {
            Some(RunEnding::Done(repeat, _)) => Ok(repeat.fio.iops()),
            Some(RunEnding::GivenUp(problem)) => Err(problem),
            _ => Err(Problem::Failed { reason: format!("{} did not run", label(&run.cell)) }),
        })
    }

    fn test(
        &mut self,
        index: usize,
        run: &Invocation,
        kernel_iops: &Result<f64, Problem>,
    ) -> Result<Vec<SelfCheck>> {
        if let Some(problem) = set_up(&mut self.launcher, run)? {
            return Ok(vec![CheckName::Setup.given_up(problem)]);
        }
        // What the kernel's own driver logged as it left is not of nvfio's making.
        self.log.news();
        let mut found = vec![self.figures(run, kernel_iops)?];
        let namespaces = attach(&self.launcher.drives, &run.cell, &self.references);
        let (namespaces, reset) = match namespaces {
            Ok(namespaces) => (namespaces, Ok("the drives were reset, and got ready".into())),
            Err(error) => (Vec::new(), Err(error)),
        };
        found.push(CheckName::Reset.judged(reset));
        for (target, (namespace, reference)) in namespaces.iter().zip(&self.references).enumerate()
        {
            let Some(mut open) =
                checks::quick(namespace, pages_of(&run.cell), reference, &mut found)
            else {
                continue;
            };
            // A set-up that misreads could write anywhere.
            let is_sound = found
                .iter()
                .all(|it| it.status != CheckStatus::Fail || it.name == CheckName::Figures);
            if let Some(layout) = reference.writable.filter(|_| is_sound) {
                let samples = layout.samples(1 + index as u64);
                match open.write(&samples) {
                    Ok(()) => self.written.push((index, target, samples)),
                    Err(error) => found.push(CheckName::Writes.judged(Err(error))),
                }
            }
            found.extend([open.flush(), open.abort()]);
            let controller = self.launcher.drives.namespaces()[target].0;
            found.push(checks::error_log(
                namespace.controller(),
                &mut self.error_log_entries[controller],
            ));
        }
        drop(namespaces);
        let drives =
            Vec::from_iter(self.launcher.drives.controllers().iter().map(PciDevice::address));
        let trouble = self.log.news().iter().find(|line| line.is_trouble_for(&drives));
        found.push(CheckName::KernelLog.judged(match trouble {
            Some(line) => Err(anyhow!("the kernel logged: {}", line.text)),
            None => Ok("it gained no warning".into()),
        }));
        Ok(found)
    }

    fn figures(
        &mut self,
        run: &Invocation,
        kernel_iops: &Result<f64, Problem>,
    ) -> Result<SelfCheck> {
        let mut outcome = Err(anyhow!("it did not run"));
        for _ in 0..RUNS_FOR_A_FIGURE {
            let (iops, kernel) = match (self.iops(run)?, kernel_iops.clone()) {
                (Ok(iops), Ok(kernel)) => (iops, kernel),
                (Err(problem), _) | (_, Err(problem)) => {
                    return Ok(CheckName::Figures.given_up(problem));
                }
            };
            let found =
                format!("{iops:.0} IOPS in fio, beside {kernel:.0} under the kernel's driver");
            if (self.least_ratio..=HIGHEST_RATIO).contains(&(iops / kernel)) {
                outcome = Ok(found);
                break;
            }
            outcome = Err(anyhow!("{found}, which is not plausible"));
        }
        Ok(CheckName::Figures.judged(outcome))
    }

    fn test_protection(&mut self, run: &Invocation) -> Result<Vec<SelfCheck>> {
        if let Some(problem) = set_up(&mut self.launcher, run)? {
            return Ok(vec![CheckName::Protection.given_up(problem)]);
        }
        let namespaces = match attach(&self.launcher.drives, &run.cell, &self.references) {
            Ok(namespaces) => namespaces,
            Err(error) => return Ok(vec![CheckName::Reset.judged(Err(error))]),
        };
        let mut found = Vec::new();
        for namespace in &namespaces {
            if namespace.format().metadata_size > 0 || namespace.format().data_size > PAGE {
                let remedy = "use a namespace with plain blocks of up to 4 KiB";
                found.push(CheckName::Protection.skipped("a block does not fit one page", remedy));
                continue;
            }
            found.push(protection::window(namespace, Policy::Deferred));
            let has_logged_fault = || self.log.news().iter().any(LogLine::is_dma_fault);
            found.push(protection::protection(namespace, Policy::Strict, has_logged_fault));
        }
        Ok(found)
    }

    /// Has the kernel read what nvfio wrote. The error is that the other samples have changed.
    fn check_data(&mut self, setups: &mut [TestedSetup]) -> Result<()> {
        let namespaces = self.launcher.drives.give_to_kernel()?;
        for (setup, target, samples) in &self.written {
            let verified = check_through_kernel(&namespaces[*target].1, samples);
            let found = || format!("the kernel read {} ranges as nvfio wrote them", samples.len());
            setups[*setup].add([CheckName::Writes.judged(verified.map(|()| found()))]);
        }
        let mut targets = namespaces.iter().zip(&self.references);
        targets.try_for_each(|((_, namespace), reference)| {
            check_through_kernel(namespace, &reference.samples)
        })
    }
}
