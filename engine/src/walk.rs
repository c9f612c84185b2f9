//! The walk over `dma_span`: which buffer a tag uses next.

use memchr::memchr;
use nvfio_interface::Order;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::zipf::Zipf;

const FREE: u8 = 0;
const TAKEN: u8 = 1;

/// Every tag holds one buffer at all times, so no two I/Os share one however they complete.
pub(crate) struct Walk {
    /// Each is free or taken.
    buffers: Box<[u8]>,
    /// By tag.
    held: Box<[usize]>,
    last: usize,
    /// Both are `None` for a walk in sequence.
    random: Option<SmallRng>,
    zipf: Option<Zipf>,
}

impl Walk {
    /// Tag `n` starts on buffer `n`.
    pub(crate) fn new(buffers: usize, tags: usize, order: Order, seed: u64) -> Self {
        Self {
            buffers: (0..buffers).map(|n| if n < tags { TAKEN } else { FREE }).collect(),
            held: (0..tags).collect(),
            last: tags - 1,
            random: (!matches!(order, Order::Sequential)).then(|| SmallRng::seed_from_u64(seed)),
            zipf: if let Order::Zipf(theta) = order {
                Some(Zipf::new(buffers, theta))
            } else {
                None
            },
        }
    }

    /// Trades the tag's buffer for the next. `None` if there is no such tag.
    #[inline(always)]
    pub(crate) fn step(&mut self, tag: usize) -> Option<usize> {
        let held = self.held.get_mut(tag)?;
        self.buffers[*held] = FREE;
        let mut next = match &mut self.random {
            None => self.last + 1,
            Some(random) => draw(random, self.zipf.as_ref(), self.buffers.len()),
        };
        if self.buffers.get(next) != Some(&FREE) {
            next = first_free(&self.buffers, next);
        }
        (self.buffers[next], *held, self.last) = (TAKEN, next, next);
        Some(next)
    }
}

#[inline(never)]
fn draw(random: &mut SmallRng, zipf: Option<&Zipf>, count: usize) -> usize {
    match zipf {
        Some(zipf) => zipf.draw(random) - 1,
        None => random.random_range(0..count),
    }
}

/// From `start` on, and then from the beginning.
#[inline(never)]
fn first_free(buffers: &[u8], start: usize) -> usize {
    let later = memchr(FREE, &buffers[start..]).map(|distance| start + distance);
    later.or_else(|| memchr(FREE, buffers)).expect("the tag has just freed one")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_busy_tag_covers_the_span_in_turn() {
        let mut walk = Walk::new(5, 2, Order::Sequential, 0);
        let steps: Vec<_> = (0..5).map(|_| walk.step(0).unwrap()).collect();
        assert_eq!(steps, [2, 3, 4, 0, 2]);
    }

    #[test]
    fn no_two_tags_ever_hold_one_buffer() {
        for order in [Order::Sequential, Order::Random, Order::Zipf(1.2)] {
            let (mut walk, mut random) = (Walk::new(9, 8, order, 1), SmallRng::seed_from_u64(2));
            for _ in 0..2000 {
                walk.step(random.random_range(0..8));
                assert_eq!(walk.held.iter().collect::<std::collections::HashSet<_>>().len(), 8);
            }
        }
    }
}
