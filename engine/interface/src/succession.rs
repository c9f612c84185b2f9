//! Which jobs follow one another, and which may run together.

use std::collections::HashMap;

/// What decides when a job starts.
#[derive(Debug, Clone, Copy)]
pub struct Start<'a> {
    /// The threads of one section share it.
    pub name: &'a str,
    /// It starts once all jobs of lower phases have ended, as after fio's `stonewall`.
    pub phase: u32,
    /// It starts once all jobs of this name have ended.
    pub waits_for: Option<&'a str>,
}

/// The order among some jobs, which are known by their indices.
#[derive(Debug)]
pub struct Succession(Vec<Place>);

#[derive(Debug)]
struct Place {
    phase: u32,
    /// The first job of the same name.
    namesake: usize,
    /// The first job of the name that it waits for.
    awaited: Option<usize>,
}

impl Succession {
    /// As in fio, a job can wait only for one that comes before it.
    pub fn new<'a>(starts: impl IntoIterator<Item = Start<'a>>) -> Self {
        let mut first_of = HashMap::new();
        let place = |(index, start): (usize, Start<'a>)| {
            let awaited = start.waits_for.filter(|name| *name != start.name);
            let awaited = awaited.and_then(|name| first_of.get(name).copied());
            let namesake = *first_of.entry(start.name).or_insert(index);
            Place { phase: start.phase, namesake, awaited }
        };
        Self(starts.into_iter().enumerate().map(place).collect())
    }

    /// Whether `earlier` has ended before `later` starts.
    pub fn precedes(&self, earlier: usize, later: usize) -> bool {
        let (earlier, later) = (&self.0[earlier], &self.0[later]);
        let mut awaited = std::iter::successors(later.awaited, |&job| self.0[job].awaited);
        earlier.phase < later.phase || awaited.any(|job| job == earlier.namesake)
    }

    /// Whether the two may run at the same time.
    pub fn overlap(&self, one: usize, other: usize) -> bool {
        !self.precedes(one, other) && !self.precedes(other, one)
    }

    /// As many groups as there can be, if no job is to overlap one of another group.
    pub fn stages(&self) -> Vec<Vec<usize>> {
        let mut stages: Vec<Vec<usize>> = Vec::new();
        for job in 0..self.0.len() {
            let overlaps = |stage: &mut Vec<usize>| stage.iter().any(|&old| self.overlap(old, job));
            let mut joined: Vec<_> =
                stages.extract_if(.., overlaps).flatten().chain([job]).collect();
            joined.sort_unstable();
            stages.push(joined);
        }
        stages
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn succession(jobs: &[(&str, u32, Option<&str>)]) -> Succession {
        Succession::new(jobs.iter().map(|&(name, phase, waits_for)| Start {
            name,
            phase,
            waits_for,
        }))
    }

    #[test]
    fn a_job_follows_every_thread_that_it_waits_for_through_others() {
        let chain = [("a", 0, None), ("a", 0, None), ("b", 0, Some("a")), ("c", 0, Some("b"))];
        let order = succession(&chain);
        assert!(order.precedes(1, 3) && !order.precedes(3, 1) && order.overlap(0, 1));
        assert_eq!(order.stages(), [vec![0, 1], vec![2], vec![3]]);
    }

    #[test]
    fn a_job_beside_a_chain_makes_one_stage_of_it() {
        let jobs = [("a", 0, None), ("b", 0, Some("a")), ("c", 0, None), ("d", 1, None)];
        assert_eq!(succession(&jobs).stages(), [vec![0, 1, 2], vec![3]]);
    }
}
