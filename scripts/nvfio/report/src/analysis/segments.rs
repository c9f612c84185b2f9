//! Divides a series into pieces that are each level or evenly sloped, by least squares.

use std::ops::Range;

use crate::statistics::Uncertain;

/// Fewer values than this make no level of their own.
pub(crate) const SHORTEST: usize = 3;
const SHORTEST_SLOPE: usize = 6;
/// The search keeps this many places at which the last piece may start. That makes it exact up to
/// so many values, and beyond them keeps its time proportional.
const MOST_STARTS: usize = 128;

/// The line through one piece.
#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub(crate) range: Range<usize>,
    /// Zero for a level one.
    pub(crate) slope: f64,
    mean_x: f64,
    mean_y: f64,
    /// Of x around its mean.
    squares_x: f64,
    /// Of y around the line.
    pub(crate) residual_squares: f64,
}

impl Segment {
    pub(crate) fn at(&self, x: f64) -> f64 {
        self.mean_y + self.slope * (x - self.mean_x)
    }

    pub(crate) fn is_sloped(&self) -> bool {
        self.slope != 0.0
    }

    /// The variance of [`Self::at`], as a share of that of one value.
    pub(crate) fn leverage(&self, x: f64) -> f64 {
        let tilt = if self.is_sloped() { (x - self.mean_x).powi(2) / self.squares_x } else { 0.0 };
        1.0 / self.range.len() as f64 + tilt
    }

    /// `noise` is that of one value.
    pub(crate) fn uncertain_slope(&self, noise: Uncertain) -> Uncertain {
        let standard_error = noise.standard_error / self.squares_x.sqrt();
        Uncertain { value: self.slope, standard_error, ..noise }
    }
}

pub(crate) struct Segmenter {
    /// Before each value, the running sums of x, y, x², xy and y².
    sums: Vec<[f64; 5]>,
    /// What a further piece, or a slope, must take off the squared residuals.
    penalty: f64,
}

impl Segmenter {
    /// `xs` rise.
    pub(crate) fn new(xs: &[f64], ys: &[f64], penalty: f64) -> Self {
        let mut sums = vec![[0.0; 5]];
        for (x, y) in xs.iter().zip(ys) {
            let (before, terms) = (sums[sums.len() - 1], [*x, *y, x * x, x * y, y * y]);
            sums.push(std::array::from_fn(|index| before[index] + terms[index]));
        }
        Self { sums, penalty }
    }

    pub(crate) fn level(&self, range: Range<usize>) -> Segment {
        self.lines(range).0
    }

    /// Sloped only if that is worth the penalty.
    pub(crate) fn fit(&self, range: Range<usize>) -> Segment {
        let (level, sloped) = self.lines(range);
        let gain = level.residual_squares - sloped.residual_squares;
        if level.range.len() >= SHORTEST_SLOPE && gain > self.penalty { sloped } else { level }
    }

    fn lines(&self, range: Range<usize>) -> (Segment, Segment) {
        let (before, after) = (&self.sums[range.start], &self.sums[range.end]);
        let count = range.len() as f64;
        let (mean_x, mean_y) = ((after[0] - before[0]) / count, (after[1] - before[1]) / count);
        let squares_x = after[2] - before[2] - count * mean_x * mean_x;
        let products = after[3] - before[3] - count * mean_x * mean_y;
        let squares_y = after[4] - before[4] - count * mean_y * mean_y;
        let line = |slope: f64| Segment {
            range: range.clone(),
            slope,
            mean_x,
            mean_y,
            squares_x,
            residual_squares: (squares_y - slope * products).max(0.0),
        };
        (line(0.0), line(products / squares_x))
    }

    fn cost(&self, range: Range<usize>) -> f64 {
        let segment = self.fit(range);
        segment.residual_squares + self.penalty * if segment.is_sloped() { 2.0 } else { 1.0 }
    }

    /// The cheapest division, by optimal partitioning. There are at least [`SHORTEST`] values.
    pub(crate) fn divide(&self) -> Vec<Segment> {
        let count = self.sums.len() - 1;
        // For each end, the least cost up to it and where its last piece starts.
        let mut best = vec![(f64::INFINITY, 0); count + 1];
        best[0].0 = 0.0;
        let mut starts = Vec::new();
        for end in SHORTEST..=count {
            starts.push((0.0, end - SHORTEST));
            for (cost, start) in &mut starts {
                *cost = best[*start].0 + self.cost(*start..end);
                best[end] = if *cost < best[end].0 { (*cost, *start) } else { best[end] };
            }
            if starts.len() > MOST_STARTS {
                // The newer half has not yet had the time to earn its penalty back.
                let older =
                    (0..MOST_STARTS / 2).max_by(|&a, &b| starts[a].0.total_cmp(&starts[b].0));
                starts.remove(older.unwrap_or(0));
            }
        }
        let ends =
            std::iter::successors(Some(count), |&end| Some(best[end].1).filter(|&it| it > 0));
        let mut segments: Vec<_> = ends.map(|end| self.fit(best[end].1..end)).collect();
        segments.reverse();
        segments
    }
}
