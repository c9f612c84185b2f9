//! Drawing from Zipf's distribution in a few dozen instructions.
//!
//! The usual methods take several powers for each draw, which users would take for the price of the
//! IOTLB. This one picks a group of nearly equal ranks from a small table, and then a rank in it.

use rand::Rng;
use rand::distr::{Distribution, Uniform};
use rand_distr::weighted::WeightedAliasIndex;

/// A group has a rank for each so many before it.
const RANKS_PER_WIDTH: usize = 64;

pub(crate) struct Zipf {
    groups: Box<[Group]>,
    /// As if each rank weighed as much as the first of its group.
    choice: WeightedAliasIndex<f64>,
    theta: f64,
}

struct Group {
    first: usize,
    /// `None` if it has only the first.
    ranks: Option<Uniform<usize>>,
    /// The last rank's weight, as a share of the first one's.
    least_share: f64,
}

impl Zipf {
    /// Rank `n`, from 1 to `count`, has the weight `n^-theta`.
    pub(crate) fn new(count: usize, theta: f64) -> Self {
        let (mut groups, mut weights, mut first) = (Vec::new(), Vec::new(), 1);
        while first <= count {
            let last = count.min(first + first / RANKS_PER_WIDTH);
            let ranks = Uniform::new_inclusive(first, last).ok().filter(|_| last > first);
            groups.push(Group { first, ranks, least_share: share(first, last, theta) });
            weights.push((last - first + 1) as f64 * share(1, first, theta));
            first = last + 1;
        }
        let choice = WeightedAliasIndex::new(weights).expect("the first rank weighs 1");
        Self { groups: groups.into(), choice, theta }
    }

    #[inline(always)]
    pub(crate) fn draw(&self, random: &mut impl Rng) -> usize {
        loop {
            let group = &self.groups[self.choice.sample(random)];
            let Some(ranks) = &group.ranks else { return group.first };
            // Rejects the excess that the rank was given over its true weight.
            let (rank, level) = (ranks.sample(random), random.random::<f64>());
            if level < group.least_share || level < share(group.first, rank, self.theta) {
                return rank;
            }
        }
    }
}

/// The weight of `rank` over that of `first`.
#[cold]
fn share(first: usize, rank: usize, theta: f64) -> f64 {
    (first as f64 / rank as f64).powf(theta)
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::SmallRng;

    use super::*;

    #[test]
    fn every_rank_has_zipfs_weight() {
        const DRAWS: u32 = 200_000;
        for (count, theta) in [(10, 0.5), (10, 1.0), (10, 2.0), (1000, 0.5), (1000, 1.2)] {
            let (zipf, mut random) = (Zipf::new(count, theta), SmallRng::seed_from_u64(3));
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
