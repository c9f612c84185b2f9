//! Timing map and unmap calls in this process, with the drives set up as for a cell and stopped.

use std::sync::Barrier;
use std::time::{Duration, Instant};

use anyhow::Result;
use nvfio_driver::PageSize;
use nvfio_driver::dma::{self, TimedMemory};
use nvfio_driver::lending::BareDevice;
use nvfio_driver::pci::Claim;
use nvfio_report::{MappingCase, MappingPoint, MappingTimes, Mode, PageSupply, Problem};
use nvfio_util::in_parallel;

use super::launcher::{Launcher, RunEnding};
use crate::experiment::MappingTurn;
use crate::plan::grid::skipped;

const MOST_THREADS: usize = 4;
/// The sizes of the calls, in ordinary pages and in hugepages.
const SMALL_SIZES: [usize; 5] = [1, 4, 16, 64, 256];
const HUGE_SIZES: [usize; 3] = [1, 2, 8];
/// The sizes take turns this often, so that a slow spell falls on all of them.
const ROUNDS: u32 = 5;

fn cases(mode: Mode, threads: usize) -> Vec<MappingCase> {
    let (pages, faulted_in, by_file) = (PageSupply::Ordinary, true, false);
    let plain = MappingCase { mode, by_file, pages, faulted_in, threads: 1, address_spaces: 1 };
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

impl Launcher {
    /// All cases in the turn's mode. What keeps one from being timed is noted in it.
    pub(super) fn time_mappings(&mut self, turn: &MappingTurn) -> Result<Vec<MappingTimes>> {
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
        let time = turn.time / cases.len().try_into()?;
        let times = |case: MappingCase| {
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
                    let sizes = if page_size.is_huge() { &HUGE_SIZES[..] } else { &SMALL_SIZES };
                    let sizes = sizes.iter().map(|pages| pages * page_size.bytes());
                    let sizes =
                        Vec::from_iter(sizes.filter(|size| size * case.threads <= turn.memory));
                    let devices = devices[..case.address_spaces].iter().cycle().take(case.threads);
                    measure(&Vec::from_iter(devices), kind, &sizes, time)
                }
            };
            let pages_per_call = devices.as_ref().map_or(1, |it| it[0].pages_per_call() as u64);
            let (page_size, problem) = (page_size.bytes() as u64, points.as_ref().err().cloned());
            MappingTimes {
                case,
                page_size,
                pages_per_call,
                points: points.unwrap_or_default(),
                problem,
            }
        };
        Ok(cases.into_iter().take_while(|_| !self.interrupt.happened()).map(times).collect())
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

/// With a thread on each of `devices`, all of which work on the same size at any time.
fn measure(
    devices: &[&BareDevice],
    kind: TimedMemory,
    sizes: &[usize],
    time: Duration,
) -> Result<Vec<MappingPoint>, Problem> {
    let explain = |error: dma::Error| match error.to_string().split_once(".\n") {
        Some((reason, remedy)) => skipped(reason, remedy),
        None => Problem::Failed { reason: error.to_string() },
    };
    let &[_, .., largest] = sizes else {
        return Err(skipped("two sizes of call do not fit the memory", "Raise --max-span"));
    };
    let timers = devices.iter().map(|device| device.timer(kind, largest));
    let timers = timers.collect::<Result<Vec<_>, _>>().map_err(explain)?;
    let (slice, start) =
        (time.div_f64(f64::from(ROUNDS) * sizes.len() as f64), Barrier::new(timers.len()));
    let threads = in_parallel(&timers, |timer| {
        // Means, since a thread that waits for a lock does so seldom and long.
        let mean = |&size: &usize| {
            start.wait();
            let (began, mut calls, mut sums) = (Instant::now(), 0.0, [0.0; 2]);
            while calls == 0.0 || began.elapsed() < slice {
                let times = timer.time(size)?;
                (calls, sums) =
                    (calls + 1.0, [0, 1].map(|call| sums[call] + times[call].as_secs_f64()));
            }
            Ok(sums.map(|sum| sum / calls * 1e9))
        };
        // All turns are taken even after an error, since the other threads wait for each.
        let turns = Vec::from_iter((0..ROUNDS).flat_map(|_| sizes).map(mean));
        turns.into_iter().collect::<Result<Vec<_>, dma::Error>>()
    });
    let threads = threads.map_err(explain)?;
    let point = |(index, &size): (usize, &usize)| {
        let [map_ns, unmap_ns] = [0, 1].map(|call| {
            let turns =
                threads.iter().flat_map(|turns| turns.iter().skip(index).step_by(sizes.len()));
            let mut times = Vec::from_iter(turns.map(|times| times[call]));
            times.sort_by(f64::total_cmp);
            times[times.len() / 2]
        });
        MappingPoint { bytes: size as u64, map_ns, unmap_ns }
    };
    Ok(sizes.iter().enumerate().map(point).collect())
}
