//! Drawing from Zipf's distribution in a few dozen instructions.
//!
//! The usual methods take several powers for each draw, which users would take for the price of the
//! IOTLB. This one picks a group of nearly equal ranks from a small table, and then a rank in it.

use std::iter::successors;

use fastrand::Rng;

/// A group has a rank for each so many before it.
const RANKS_PER_WIDTH: usize = 8;
/// Enough for 2^45 ranks.
const MOST_GROUPS: usize = 256;
/// What all weights add up to, but for rounding.
const TOTAL_WEIGHT: f64 = (1u64 << 63) as f64;

pub(crate) struct Zipf {
    groups: Box<[RankGroup]>,
    /// By group, the weight of all ranks up to its last. With a fixed length, the search has no loop.
    ends: Box<[u64; MOST_GROUPS]>,
    theta: f64,
}

/// Each of its ranks is given the weight of the first, and later rejected by its excess.
struct RankGroup {
    first: usize,
    start: u64,
    weight: u64,
    /// The true weight of its last rank.
    least_weight: u64,
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "weights fit 63 bits")]
impl Zipf {
    /// Rank `n`, from 1 to `count`, has the weight `n^-theta`.
    pub(crate) fn new(count: usize, theta: f64) -> Self {
        let last_of = |first: usize| count.min(first + first / RANKS_PER_WIDTH);
        let firsts =
            successors(Some(1), |&first| Some(last_of(first) + 1).filter(|&it| it <= count));
        let width = |first| (last_of(first) - first + 1) as u64;
        let total: f64 = firsts.clone().map(|it| width(it) as f64 * share(1, it, theta)).sum();
        let weight_of = |rank| (TOTAL_WEIGHT / total * share(1, rank, theta)) as u64;
        let mut end = 0;
        let group = |first| {
            let (start, weight) = (end, weight_of(first).max(1));
            end += weight * width(first);
            (RankGroup { first, start, weight, least_weight: weight_of(last_of(first)) }, end)
        };
        let (groups, ends): (Vec<_>, Vec<_>) = firsts.map(group).unzip();
        let ends = Box::new(std::array::from_fn(|group| *ends.get(group).unwrap_or(&u64::MAX)));
        Self { groups: groups.into(), ends, theta }
    }

    #[inline(always)]
    pub(crate) fn draw(&self, random: &mut Rng) -> usize {
        loop {
            let drawn = random.u64(..) >> 1;
            let Some(group) = self.groups.get(self.ends.partition_point(|&end| end <= drawn))
            else {
                continue;
            };
            let (index, level) =
                ((drawn - group.start) / group.weight, (drawn - group.start) % group.weight);
            let rank = group.first + index as usize;
            if level < group.least_weight
                || (level as f64) < group.weight as f64 * share(group.first, rank, self.theta)
            {
                return rank;
            }
        }
    }
}

/// The weight of `rank` over that of `first`.
#[cold]
#[inline(never)]
fn share(first: usize, rank: usize, theta: f64) -> f64 {
    (first as f64 / rank as f64).powf(theta)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rank_has_zipfs_weight() {
        const DRAWS: u32 = 200_000;
        for (count, theta) in [(10, 0.5), (10, 1.0), (10, 2.0), (1000, 0.5), (1000, 1.2)] {
            let (zipf, mut random) = (Zipf::new(count, theta), Rng::with_seed(3));
            let mut counts = vec![0.0; count];
            (0..DRAWS).for_each(|_| counts[zipf.draw(&mut random) - 1] += 1.0);
            let total: f64 = (1..=count).map(|rank| (rank as f64).powf(-theta)).sum();
            for (rank, drawn) in (1..).zip(counts) {
                let expected = f64::from(DRAWS) * f64::from(rank).powf(-theta) / total;
                assert!((drawn - expected).abs() < 5.0 * expected.sqrt(), "{theta} {rank}");
            }
        }
    }
}
