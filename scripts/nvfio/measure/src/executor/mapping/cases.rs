//! The kinds of call that are timed, and what each needs of the machine.

use anyhow::Result;
use nvfio_driver::PageSize;
use nvfio_driver::dma::{self, TimedMemory};
use nvfio_driver::lending::BareDevice;
use nvfio_driver::pci::Claim;
use nvfio_report::{MappingCase, MappingPoint, MappingTimes, Mode, PageSupply, Problem};

use super::timing::{DEPTH, while_reading, while_stopped};
use crate::executor::launcher::{Launcher, RunEnding};
use crate::experiment::MappingTurn;
use crate::plan::grid::skipped;

const MOST_THREADS: usize = 4;
/// The sizes of the calls, in ordinary pages and in hugepages.
const SMALL_SIZES: [usize; 5] = [1, 4, 16, 64, 256];
const HUGE_SIZES: [usize; 3] = [1, 2, 8];
/// Of the time, the calls during I/O get this part, since the estimates for `strict` rest on them.
const PART_DURING_IO: u32 = 3;

/// Those on a stopped drive.
fn cases(mode: Mode, threads: usize) -> Vec<MappingCase> {
    let plain = MappingCase { during_io: false, ..MappingCase::during_io(mode) };
    let supplies = [PageSupply::Ordinary, PageSupply::Transparent, PageSupply::Reserved];
    let by_address = supplies.into_iter().flat_map(|pages| {
        [true, false].map(|faulted_in| MappingCase { pages, faulted_in, ..plain })
    });
    let by_file = by_address
        .clone()
        .filter(|it| mode == Mode::Iommufd && it.pages != PageSupply::Transparent);
    let by_file = by_file.map(|case| MappingCase { by_file: true, ..case });
    let together =
        [1, threads].map(|address_spaces| MappingCase { threads, address_spaces, ..plain });
    by_address.chain(by_file).chain(together).collect()
}

/// In bytes, of which `at_once` fit `memory`. A line takes two.
fn sizes(page_size: PageSize, at_once: usize, memory: usize) -> Result<Vec<usize>, Problem> {
    let pages = if page_size.is_huge() { &HUGE_SIZES[..] } else { &SMALL_SIZES };
    let sizes = pages.iter().map(|pages| pages * page_size.bytes());
    let sizes = Some(Vec::from_iter(sizes.filter(|size| size * at_once <= memory)));
    sizes
        .filter(|it| it.len() > 1)
        .ok_or(skipped("two sizes of call do not fit the memory", "Raise --max-span"))
}

fn times(
    case: MappingCase,
    page_size: PageSize,
    points: Result<Vec<MappingPoint>, Problem>,
) -> MappingTimes {
    let (page_size, problem) = (page_size.bytes() as u64, points.as_ref().err().cloned());
    MappingTimes { case, page_size, points: points.unwrap_or_default(), problem }
}

/// What the machine lacks skips a case. Any other error fails it.
fn problem_of(error: dma::Error) -> Problem {
    let (reason, remedy) = match error {
        dma::Error::NoFileMapping => {
            ("this kernel cannot map a file for DMA", "Use Linux 6.13 or later")
        }
        dma::Error::NoTransparentPages => (
            "the kernel gives no transparent hugepages",
            "Set /sys/kernel/mm/transparent_hugepage/enabled to madvise",
        ),
        dma::Error::Hugepages { .. } | dma::Error::NoSuchPages(_) => {
            ("too few hugepages are free", "Run as root, or reserve 8")
        }
        dma::Error::Memlock { .. } => {
            ("the memlock limit is too low", "Run as root, or raise it with ulimit -l")
        }
        error => return Problem::Failed { reason: error.to_string() },
    };
    skipped(reason, remedy)
}

impl Launcher {
    /// All cases in the turn's mode. What keeps one from being timed is noted in it.
    pub(in crate::executor) fn time_mappings(
        &mut self,
        turn: &MappingTurn,
    ) -> Result<Vec<MappingTimes>> {
        let (mode, huge) = (turn.invocation.cell.mode, PageSize::levels()[1]);
        let node = self.drives.targets()[0].node;
        let devices = match self.open_bare(turn) {
            Ok(devices) => devices,
            Err(error) => Err(RunEnding::problem_of(error)?),
        };
        // A shortage shows in the cases that need them.
        let most = (turn.memory / huge.bytes()).min(HUGE_SIZES[2]);
        self.drives.reserve(mode, [((node, huge), most as u64)].into())?;

        let (cpus, drives) =
            (std::thread::available_parallelism()?.get(), self.drives.controllers().len());
        // As many in one address space as there can be in separate ones.
        let cases =
            cases(mode, cpus.min(if drives > 1 { drives } else { cpus }).clamp(2, MOST_THREADS));
        let time_during_io = turn.time / PART_DURING_IO;
        let time = (turn.time - time_during_io) / cases.len().try_into()?;
        let stopped = |case: MappingCase| {
            let page_size =
                if case.pages == PageSupply::Ordinary { PageSize::base() } else { huge };
            let points = match &devices {
                Err(problem) => Err(problem.clone()),
                Ok(_) if case.threads > cpus => {
                    Err(skipped("each thread needs a CPU", "Allow more"))
                }
                Ok(devices) if case.address_spaces > devices.len() => {
                    Err(skipped("each address space needs a drive", "Name two or more"))
                }
                Ok(devices) => {
                    let (is_transparent, is_faulted_in) =
                        (case.pages == PageSupply::Transparent, case.faulted_in);
                    let kind = TimedMemory {
                        page_size,
                        is_transparent,
                        is_faulted_in,
                        is_file: case.by_file,
                        node,
                    };
                    let devices = devices[..case.address_spaces].iter().cycle().take(case.threads);
                    sizes(page_size, case.threads, turn.memory).and_then(|sizes| {
                        while_stopped(&Vec::from_iter(devices), kind, &sizes, time)
                            .map_err(problem_of)
                    })
                }
            };
            times(case, page_size, points)
        };
        let mut all = Vec::from_iter(
            cases.into_iter().take_while(|_| !self.interrupt.happened()).map(stopped),
        );

        // The drives are let go first.
        let sizes = devices.map(drop).and_then(|()| sizes(PageSize::base(), DEPTH, turn.memory));
        let points = sizes.and_then(|sizes| {
            let read = |drive: &_| while_reading(drive, &sizes, time_during_io);
            self.with_drive(&turn.invocation, read)
                .map_err(|error| Problem::Failed { reason: format!("{error:#}") })
        });
        all.push(times(MappingCase::during_io(mode), PageSize::base(), points));
        Ok(all)
    }

    /// Each drive in an address space of its own, for as long as their IOMMU groups allow.
    fn open_bare(&mut self, turn: &MappingTurn) -> Result<Result<Vec<BareDevice>, Problem>> {
        if let Err(problem) = self.set_up(&turn.invocation)? {
            return Ok(Err(problem));
        }
        let mode = turn.invocation.cell.mode.to_string().parse()?;
        let open = |drive| anyhow::Ok(BareDevice::open(Claim::take(Clone::clone(drive))?, mode)?);
        let mut drives = self.drives.controllers().iter().take(MOST_THREADS).map(open);
        let first = drives.next().transpose()?;
        Ok(Ok(first.into_iter().chain(drives.map_while(Result::ok)).collect()))
    }
}
