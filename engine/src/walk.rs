//! The walk over `dma_span`: which buffer a tag uses next.

use nvfio_interface::Order;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Buffer {
    Free,
    /// Free, and not yet filled with data to write.
    Blank,
    Taken,
}

/// Every tag holds one buffer at all times, so no two I/Os share one however they complete.
pub(crate) struct Walk {
    buffers: Box<[Buffer]>,
    /// By tag.
    held: Box<[usize]>,
    last: usize,
    order: Order,
    random: fastrand::Rng,
}

impl Walk {
    /// Tag `n` starts on buffer `n`. With `are_blank`, the other buffers still need filling.
    pub(crate) fn new(
        buffers: usize,
        tags: usize,
        order: Order,
        seed: u64,
        are_blank: bool,
    ) -> Self {
        let rest = if are_blank { Buffer::Blank } else { Buffer::Free };
        Self {
            buffers: (0..buffers).map(|n| if n < tags { Buffer::Taken } else { rest }).collect(),
            held: (0..tags).collect(),
            last: tags - 1,
            order,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub(crate) fn held(&self, tag: usize) -> usize {
        self.held[tag]
    }

    /// Trades the tag's buffer for the next, and says whether that is blank.
    pub(crate) fn step(&mut self, tag: usize) -> (usize, bool) {
        let count = self.buffers.len();
        let wanted = match self.order {
            Order::Sequential => self.last + 1,
            Order::Zipf(theta) => zipf(&mut self.random, count, theta) - 1,
            Order::Random | Order::Hot(_) => self.random.usize(..count),
        };
        let old = self.held[tag];
        self.buffers[old] = Buffer::Free;
        let next = (wanted..count)
            .chain(0..wanted)
            .find(|&n| self.buffers[n] != Buffer::Taken)
            .unwrap_or(old);
        (self.held[tag], self.last) = (next, next);
        (next, std::mem::replace(&mut self.buffers[next], Buffer::Taken) == Buffer::Blank)
    }

    /// The same step in the usual case: in sequence, to a buffer that is free. Otherwise none.
    #[inline(always)]
    pub(crate) fn step_plain(&mut self, tag: usize) -> Option<usize> {
        let (next, held) = (self.last + 1, self.held.get_mut(tag)?);
        if !matches!(self.order, Order::Sequential) || *self.buffers.get(next)? != Buffer::Free {
            return None;
        }
        *self.buffers.get_mut(*held)? = Buffer::Free;
        (self.buffers[next], *held, self.last) = (Buffer::Taken, next, next);
        Some(next)
    }
}

/// A rank from 1 to `count`. It draws from the density `x^-theta`, rounds, and rejects the excess
/// that this curve has over each rank's true weight.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is clamped first")]
fn zipf(random: &mut fastrand::Rng, count: usize, theta: f64) -> usize {
    let power = 1.0 - theta;
    let is_harmonic = power.abs() < 1e-6;
    let area = |x: f64| if is_harmonic { x.ln() } else { x.powf(power) / power };
    let inverse =
        |area: f64| if is_harmonic { area.exp() } else { (area * power).powf(1.0 / power) };
    let (low, high) = (area(1.5) - 1.0, area(count as f64 + 0.5));
    loop {
        let drawn = low + random.f64() * (high - low);
        let rank = inverse(drawn).round().clamp(1.0, count as f64);
        if drawn >= area(rank + 0.5) - rank.powf(-theta) {
            return rank as usize;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_busy_tag_covers_the_span_in_turn() {
        let mut walk = Walk::new(5, 2, Order::Sequential, 0, true);
        let steps: Vec<_> = (0..5).map(|_| walk.step(0)).collect();
        assert_eq!(steps, [(2, true), (3, true), (4, true), (0, false), (2, false)]);
    }

    #[test]
    fn the_plain_step_is_the_same_step() {
        let [mut plain, mut general] =
            [(); 2].map(|()| Walk::new(7, 3, Order::Sequential, 0, false));
        for tag in [0, 0, 2, 1, 0, 2, 2, 2, 2, 2, 1, 0] {
            assert_eq!(
                plain.step_plain(tag).unwrap_or_else(|| plain.step(tag).0),
                general.step(tag).0
            );
        }
    }

    #[test]
    fn no_two_tags_ever_hold_one_buffer() {
        for order in [Order::Sequential, Order::Random, Order::Zipf(1.2)] {
            let (mut walk, mut random) =
                (Walk::new(9, 8, order, 1, false), fastrand::Rng::with_seed(2));
            for _ in 0..2000 {
                walk.step(random.usize(..8));
                assert_eq!(walk.held.iter().collect::<std::collections::HashSet<_>>().len(), 8);
            }
        }
    }

    #[test]
    fn zipf_has_zipfs_weights() {
        for theta in [0.5, 1.0, 2.0] {
            let (mut random, mut counts) = (fastrand::Rng::with_seed(3), [0.0; 10]);
            (0..100_000).for_each(|_| counts[zipf(&mut random, 10, theta) - 1] += 1e-5);
            let total: f64 = (1..=10).map(|rank| f64::from(rank).powf(-theta)).sum();
            for (rank, share) in (1..).zip(counts) {
                assert!(
                    (share - f64::from(rank).powf(-theta) / total).abs() < 0.005,
                    "{theta} {rank}"
                );
            }
        }
    }
}
