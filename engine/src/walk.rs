//! The walk over `dma_span`: which buffer a tag uses next.

use fastrand::Rng;
use nvfio_interface::SpanOrder;

use crate::zipf::Zipf;

const FREE: u8 = 0;
/// Free, and not yet filled with data to write.
const BLANK: u8 = 1;
const TAKEN: u8 = 2;

/// Every tag holds one buffer at all times, so no two I/Os share one however they complete.
pub(crate) struct Walk {
    /// Each is free, blank or taken.
    buffers: Box<[u8]>,
    /// By tag.
    held: Box<[usize]>,
    last: usize,
    /// Both are `None` for a walk in sequence.
    random: Option<Rng>,
    zipf: Option<Zipf>,
}

impl Walk {
    /// Tag `n` starts on buffer `n`. With `are_blank`, the other buffers still need filling.
    pub(crate) fn new(
        buffers: usize,
        tags: usize,
        order: SpanOrder,
        seed: u64,
        are_blank: bool,
    ) -> Self {
        let rest = if are_blank { BLANK } else { FREE };
        Self {
            buffers: (0..buffers).map(|n| if n < tags { TAKEN } else { rest }).collect(),
            held: (0..tags).collect(),
            last: tags - 1,
            random: (!matches!(order, SpanOrder::Sequential)).then(|| Rng::with_seed(seed)),
            zipf: if let SpanOrder::Zipf(theta) = order {
                Some(Zipf::new(buffers, theta))
            } else {
                None
            },
        }
    }

    /// Trades the tag's buffer for the next, and says whether that is blank. `None` if there is no
    /// such tag.
    #[inline(always)]
    pub(crate) fn step(&mut self, tag: usize) -> Option<(usize, bool)> {
        let (held, buffers) = (self.held.get_mut(tag)?, &mut self.buffers);
        buffers[*held] = FREE;
        let wanted = match (&mut self.random, &self.zipf) {
            (None, _) => self.last + 1,
            (Some(random), None) => random.usize(..buffers.len()),
            (Some(random), Some(zipf)) => zipf.draw(random) - 1,
        };
        let next = first_untaken(buffers, wanted).or_else(|| first_untaken(buffers, 0))?;
        (*held, self.last) = (next, next);
        Some((next, std::mem::replace(&mut buffers[next], TAKEN) == BLANK))
    }

    /// The same step where it calls nothing: in sequence, to a buffer that is free. Otherwise none.
    #[inline(always)]
    pub(crate) fn step_in_sequence(&mut self, tag: usize) -> Option<usize> {
        let next = self.last + 1;
        if self.random.is_some() || *self.buffers.get(next)? != FREE {
            return None;
        }
        let held = self.held.get_mut(tag)?;
        *self.buffers.get_mut(*held)? = FREE;
        (self.buffers[next], *held, self.last) = (TAKEN, next, next);
        Some(next)
    }
}

/// From `start` on. It looks at eight at a time, since a skewed walk holds all of its favourites.
#[inline(always)]
fn first_untaken(buffers: &[u8], mut start: usize) -> Option<usize> {
    while let Some(&eight) = buffers.get(start..)?.first_chunk() {
        match !u64::from_le_bytes(eight) & u64::from_le_bytes([TAKEN; 8]) {
            0 => start += eight.len(),
            untaken => return Some(start + untaken.trailing_zeros() as usize / 8),
        }
    }
    (start..buffers.len()).find(|&buffer| buffers[buffer] != TAKEN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_busy_tag_covers_the_span_in_turn() {
        let mut walk = Walk::new(5, 2, SpanOrder::Sequential, 0, true);
        let steps: Vec<_> = (0..5).map(|_| walk.step(0).unwrap()).collect();
        assert_eq!(steps, [(2, true), (3, true), (4, true), (0, false), (2, false)]);
    }

    #[test]
    fn the_step_in_sequence_is_the_same_step() {
        let [mut quick, mut general] =
            [(); 2].map(|()| Walk::new(7, 3, SpanOrder::Sequential, 0, false));
        for tag in [0, 0, 2, 1, 0, 2, 2, 2, 2, 2, 1, 0] {
            let next = quick.step_in_sequence(tag).or_else(|| Some(quick.step(tag)?.0));
            assert_eq!(next, general.step(tag).map(|(buffer, _)| buffer));
        }
    }

    #[test]
    fn no_two_tags_ever_hold_one_buffer() {
        for order in [SpanOrder::Sequential, SpanOrder::Random, SpanOrder::Zipf(1.2)] {
            let (mut walk, mut random) = (Walk::new(9, 8, order, 1, false), Rng::with_seed(2));
            for _ in 0..2000 {
                walk.step(random.usize(..8));
                assert_eq!(walk.held.iter().collect::<std::collections::HashSet<_>>().len(), 8);
            }
        }
    }
}
