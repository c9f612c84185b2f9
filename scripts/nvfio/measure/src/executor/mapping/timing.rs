//! The times of calls of several sizes, on a drive that is stopped and on one that reads.

use std::sync::Barrier;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nvfio_driver::dma::{self, Access, TimedMemory};
use nvfio_driver::lending::BareDevice;
use nvfio_driver::{Io, IoQueue, Namespace, Operation, PageSize, Policy, QueueOptions};
use nvfio_report::MappingPoint;
use nvfio_util::in_parallel;

/// The sizes take turns this often, so that a slow spell falls on all of them.
const ROUNDS: u32 = 5;
/// The reads that are kept in flight.
pub(super) const DEPTH: usize = 8;

/// The nanoseconds of a map and of an unmap, as means: a thread that waits for a lock does so seldom
/// and long.
type Means = [f64; 2];

/// Gives each size in its turn to `measure`, with its share of `time`. All turns are taken even
/// after an error, since other threads may wait for each.
fn take_turns<E>(
    sizes: &[usize],
    time: Duration,
    measure: impl Fn(usize, Duration) -> Result<Means, E>,
) -> Result<Vec<Means>, E> {
    let slice = time.div_f64(f64::from(ROUNDS) * sizes.len() as f64);
    let turns = Vec::from_iter((0..ROUNDS).flat_map(|_| sizes).map(|&size| measure(size, slice)));
    turns.into_iter().collect()
}

/// The median of each size's turns.
fn points(sizes: &[usize], turns: &[Means]) -> Vec<MappingPoint> {
    let point = |(index, &size): (usize, &usize)| {
        let [map_ns, unmap_ns] = [0, 1].map(|call| {
            let own = turns.iter().skip(index).step_by(sizes.len());
            let mut times = Vec::from_iter(own.map(|times| times[call]));
            times.sort_by(f64::total_cmp);
            times[times.len() / 2]
        });
        MappingPoint { bytes: size as u64, map_ns, unmap_ns }
    };
    sizes.iter().enumerate().map(point).collect()
}

/// With a thread on each of `devices`, all of which work on the same one of the rising `sizes` at
/// any time.
pub(super) fn while_stopped(
    devices: &[&BareDevice],
    kind: TimedMemory,
    sizes: &[usize],
    time: Duration,
) -> Result<Vec<MappingPoint>, dma::Error> {
    let timers = devices.iter().map(|device| device.timer(kind, sizes[sizes.len() - 1]));
    let timers = timers.collect::<Result<Vec<_>, _>>()?;
    let start = Barrier::new(timers.len());
    let threads = in_parallel(&timers, |timer| {
        take_turns(sizes, time, |size, slice| {
            start.wait();
            let (began, mut calls, mut sums) = (Instant::now(), 0.0, [0.0; 2]);
            while calls == 0.0 || began.elapsed() < slice {
                let times = timer.time(size)?;
                (calls, sums) =
                    (calls + 1.0, [0, 1].map(|call| sums[call] + times[call].as_secs_f64()));
            }
            Ok::<_, dma::Error>(sums.map(|sum| sum / calls * 1e9))
        })
    })?;
    Ok(points(sizes, &threads.concat()))
}

/// Those that `strict` makes for reads on ordinary pages. They take longer than on a stopped drive,
/// since the IOMMU is at work and the caches hold other things.
pub(super) fn while_reading(
    namespace: &Namespace,
    sizes: &[usize],
    time: Duration,
) -> Result<Vec<MappingPoint>> {
    let block = namespace.format().buffer_block_size(true);
    let turns = take_turns(sizes, time, |size, slice| {
        let len = (size - size % block).max(block);
        let (mut options, page) = (QueueOptions::new(DEPTH, len), PageSize::base().bytes());
        (options.buffer_size, options.buffer_alignment) =
            (DEPTH * len.next_multiple_of(page), page);
        (options.protection.policy, options.access) = (Policy::Strict, Access::DeviceWrites);
        let mut queue = IoQueue::open(std::slice::from_ref(namespace), &options)?;
        let (began, mut reads) = (Instant::now(), 0);
        while reads < 2 * DEPTH || began.elapsed() < slice {
            let mut tag = reads;
            if reads >= DEPTH {
                let ended = queue.wait().context("a read was lost")?;
                tag = ended.outcome.map(|()| ended.tag)?;
            }
            let offset = (tag * len) as u64;
            queue.submit(tag, Io { operation: Operation::Read, namespace: 0, offset, len })?;
            queue.commit();
            reads += 1;
        }
        let spent = queue.close()?.mapping;
        anyhow::Ok(
            [spent.map_time, spent.unmap_time].map(|it| it.as_secs_f64() / reads as f64 * 1e9),
        )
    })?;
    Ok(points(sizes, &turns))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use nvfio_driver::pci::{Claim, PciDevice};
    use nvfio_driver::{Controller, Mode};
    use nvfio_report::{MappingCase, MappingTimes};
    use nvfio_testkit::{Fio, bind, in_guest, number};

    use super::*;

    /// In a guest whose clock counts instructions, and at sizes that were not timed but for one.
    #[test]
    fn the_calls_and_an_io_under_static_add_up_to_one_under_strict_in_fio() {
        in_guest(&["--count", "--drive=null", "--hugepages-2m=0", "--hugepages-1g=0"], || {
            bind(1, "vfio");
            for mode in [Mode::Vfio, Mode::Iommufd] {
                let claim =
                    Claim::take(PciDevice::find("01:00.0".parse().unwrap()).unwrap()).unwrap();
                let drives = Controller::attach(&[Arc::new(claim)], mode, &Default::default());
                let namespace = drives.unwrap()[0].namespace(None).unwrap();
                let sizes = [4, 16, 64, 1024].map(|kibibytes| kibibytes << 10);
                let points = while_reading(&namespace, &sizes, Duration::from_millis(60)).unwrap();
                drop(namespace);
                let case = MappingCase::during_io(nvfio_report::Mode::Vfio);
                let model = MappingTimes { case, page_size: 4096, points, problem: None };

                let run = Fio::new(&format!(
                    "filename=0000.01.00.0 dma_mode={mode} dma_page_size=4k rw=randread norandommap \
                     iodepth=8 time_based runtime=40ms stonewall dma_policy=strict \
                     [static] dma_policy=static [a] bs=4k [b] bs=32k [c] bs=256k"
                ))
                .passes();
                let times =
                    Vec::from_iter(run.jobs().iter().map(|job| 1e9 / number(&job["read"]["iops"])));
                for (size, measured) in [4 << 10, 32 << 10, 256 << 10].into_iter().zip(&times[1..])
                {
                    let ratio = (times[0] + model.calls_ns(size).unwrap()) / measured;
                    println!(
                        "{mode}, {size} bytes: the estimate is {ratio:.2} of {measured:.0} ns"
                    );
                    assert!((0.75..1.25).contains(&ratio), "{mode}, {size}: {ratio}");
                }
            }
        });
    }
}
