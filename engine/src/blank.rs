//! Whether a job's reads returned data. A drive answers for a block that holds none without its
//! media, and so many times faster.
//!
//! It costs no I/O anything: some buffers are marked before the first, and looked at after the last.

use nvfio_driver::IoQueue;
use nvfio_interface::BufferLayout;

/// The smallest block.
const SAMPLE: usize = 512;
/// What a buffer holds until a read has reached it.
const MARK: [u8; SAMPLE] = [0xa5; SAMPLE];
/// What a deallocated block may read as.
const BLANKS: [[u8; SAMPLE]; 2] = [[0; SAMPLE], [0xff; SAMPLE]];

/// The first buffer of each tag, in a job that only reads.
pub(crate) struct ReadSampler {
    tags: usize,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct SampledReads {
    pub(crate) all: u64,
    pub(crate) blank: u64,
}

impl ReadSampler {
    /// Each of the `tags` must hold its first buffer.
    pub(crate) fn mark(io: &mut IoQueue, tags: usize, largest_io: usize) -> Self {
        let tags = if largest_io < SAMPLE { 0 } else { tags };
        (0..tags).for_each(|tag| io.copy_to_buffer(tag, &MARK));
        Self { tags }
    }

    pub(crate) fn look(&self, io: &mut IoQueue, layout: &BufferLayout) -> SampledReads {
        let (mut reads, mut data) = (SampledReads::default(), MARK);
        for tag in 0..self.tags {
            if io.place_buffer(tag, layout.offset(tag)).is_ok() {
                io.copy_from_buffer(tag, &mut data);
                reads.all += u64::from(data != MARK);
                reads.blank += u64::from(BLANKS.contains(&data));
            }
        }
        reads
    }
}
