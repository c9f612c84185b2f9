//! Timing pairs of I/Os that differ only in their translation.

use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nvfio_driver::{Io, IoQueue, Namespace, Operation, PageSize, QueueOptions};

/// In a block, which gives one estimate.
pub(super) const PAIRS: usize = 512;

/// What a block of pairs has come to, in nanoseconds.
pub(super) struct PairBlock {
    /// Of the I/Os that went from page to page.
    pub(super) latency: f64,
    /// How much longer they took than the others.
    pub(super) extra: f64,
}

pub(super) struct PairTimer {
    queue: IoQueue,
    len: usize,
    /// The blocks that it may use.
    blocks: Range<u64>,
    /// The addresses of the page, the first of which is the base's.
    pub(super) aliases: Range<u64>,
    pub(super) written_bytes: u64,
    /// The last alias that was walked to.
    place: usize,
    random: fastrand::Rng,
}

impl PairTimer {
    /// For I/Os of one block within these `bytes` of the namespace.
    pub(super) fn open(
        namespace: &Namespace,
        page_size: PageSize,
        bytes: &Range<u64>,
    ) -> Result<Self> {
        let len = namespace.format().buffer_block_size(true);
        let blocks =
            bytes.start.div_ceil(len as u64)..namespace.blocks().min(bytes.end / len as u64);
        ensure!(!blocks.is_empty(), "the job's range has no whole block");
        let mut options = QueueOptions::new(1, len);
        options.page_size = Some(page_size);
        let (mut queue, mut random) =
            (IoQueue::open(std::slice::from_ref(namespace), &options)?, fastrand::Rng::new());
        // Drives take shortcuts with zeros.
        queue.copy_to_buffer(0, &Vec::from_iter((0..len).map(|_| random.u8(..))));
        Ok(Self { queue, len, blocks, aliases: 0..0, written_bytes: 0, place: 0, random })
    }

    pub(super) fn map_aliases(&mut self, count: u64) -> Result<()> {
        self.aliases = self.queue.map_aliases(count.try_into()?)?;
        Ok(())
    }

    /// What the pairs of a block and a lap over `pages` write.
    pub(super) fn bytes_of_block(&self, pages: u64) -> u64 {
        (2 * PAIRS as u64 + pages) * self.len as u64
    }

    /// The median latency of a few reads, each of another block.
    pub(super) fn time_reads(&mut self) -> Result<f64> {
        let mut data = vec![0; self.len];
        self.queue.copy_from_buffer(0, &mut data);
        let read = |_| {
            let block = self.next_block(Operation::Read);
            self.time(Operation::Read, block, 0)
        };
        let latency = middle(&mut (0..PAIRS / 2).map(read).collect::<Result<Vec<_>>>()?);
        self.queue.copy_to_buffer(0, &data);
        Ok(latency)
    }

    /// Uses each of `pages` once. A page's first use misses in an IOTLB of any size.
    pub(super) fn lap(&mut self, operation: Operation, pages: usize) -> Result<()> {
        self.place = 0;
        (0..pages).try_for_each(|alias| {
            let block = self.next_block(operation);
            self.time(operation, block, alias).map(drop)
        })
    }

    /// With the base's page, the pairs use `pages` of them.
    pub(super) fn block(&mut self, operation: Operation, pages: usize) -> Result<PairBlock> {
        let mut orders: [bool; PAIRS] = std::array::from_fn(|pair| pair % 2 == 0);
        self.random.shuffle(&mut orders);
        let mut times = [[0.0; 2]; PAIRS];
        for (pair, &walks_first) in times.iter_mut().zip(&orders) {
            self.place = if self.place + 1 < pages { self.place + 1 } else { 1.min(pages - 1) };
            // Both go to one block, since blocks of flash differ by far more than a miss.
            let (block, aliases) = (self.next_block(operation), [0, self.place]);
            for arm in [usize::from(walks_first), usize::from(!walks_first)] {
                pair[arm] = self.time(operation, block, aliases[arm])?;
            }
        }
        // The second of a pair may be faster, which the two orders then cancel between them.
        let [first, second] = [true, false].map(|order| {
            let pairs = times.iter().zip(orders).filter(|(_, own)| *own == order);
            middle(&mut Vec::from_iter(pairs.map(|([base, walk], _)| walk - base)))
        });
        Ok(PairBlock {
            latency: middle(&mut times.map(|[_, walk]| walk)),
            extra: first.midpoint(second),
        })
    }

    /// Writes go in sequence, which a drive's cache takes best.
    fn next_block(&mut self, operation: Operation) -> u64 {
        let Range { start, end } = self.blocks;
        match operation {
            Operation::Write => start + self.written_bytes / self.len as u64 % (end - start),
            _ => self.random.u64(start..end),
        }
    }

    fn time(&mut self, operation: Operation, block: u64, alias: usize) -> Result<f64> {
        let io = Io { operation, namespace: 0, offset: block * self.len as u64, len: self.len };
        self.written_bytes += if operation == Operation::Write { self.len as u64 } else { 0 };
        self.queue.use_alias(0, alias)?;
        self.queue.submit(0, io)?;
        let began = Instant::now();
        self.queue.commit();
        let completion = self.queue.wait();
        let time = began.elapsed();
        completion.context("an I/O was lost")?.outcome?;
        Ok(time.as_secs_f64() * 1e9)
    }
}

/// The mean of the middle fifth. Like the median it is blind to slow reads and to interruptions,
/// and unlike it, it is finer than the clock's steps.
fn middle(values: &mut [f64]) -> f64 {
    values.sort_by(f64::total_cmp);
    let kept = &values[2 * values.len() / 5..values.len() - 2 * values.len() / 5];
    kept.iter().sum::<f64>() / kept.len() as f64
}
