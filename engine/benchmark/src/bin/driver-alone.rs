//! The driver alone: keeps 32 reads in flight on a simulated controller that moves no data.
//! It prints its IOPS.

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use nvfio_driver::sim::{Simulator, SimulatorOptions};
use nvfio_driver::{Io, IoQueue, Operation, QueueOptions};

const DEPTH: usize = 32;
const BLOCK: usize = 4096;

fn drive_queue(queue: &mut IoQueue, len: usize, rounds: usize) -> Result<(), Box<dyn Error>> {
    for _ in 0..rounds {
        for tag in 0..DEPTH {
            let offset = (tag * len) as u64;
            queue.submit(tag, Io { operation: Operation::Read, namespace: 0, offset, len })?;
        }
        queue.commit();
        for _ in 0..DEPTH {
            let completion = queue.wait().ok_or("an I/O was lost")?;
            completion.outcome?;
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let count: usize = std::env::args().nth(1).ok_or("usage: driver-alone IOS")?.parse()?;
    let mut simulator = SimulatorOptions::default();
    simulator.moves_data = false;
    let namespace = Simulator::default().attach(&simulator)?.namespace(None)?;
    let mut queue = IoQueue::open(&[namespace], &QueueOptions::new(DEPTH, BLOCK))?;

    let began = Instant::now();
    // Hidden from the compiler, which would otherwise drop the checks that it can prove.
    drive_queue(&mut queue, black_box(BLOCK), count / DEPTH)?;
    println!("{:.0}", count as f64 / began.elapsed().as_secs_f64());
    Ok(())
}
