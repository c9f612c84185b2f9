//! What a map and an unmap cost, for each call and each byte, and what follows from that.

use serde::Serialize;

use super::labels::BlockSize;
use super::rows::Row;
use crate::format::assign::Assign;
use crate::format::cell::Mode;
use crate::format::mapping::{MappingPoint, MappingTimes, PageSupply};

pub(crate) const GIB: f64 = (1u64 << 30) as f64;

/// The time of one call, as a line over its size.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CallCost {
    pub(crate) per_call_ns: f64,
    pub(crate) per_gib_ns: f64,
}

impl CallCost {
    /// The line with the least squares of relative errors, since the sizes span several powers of
    /// ten. Neither of its parts is negative.
    fn fit(points: &[MappingPoint], time: fn(&MappingPoint) -> f64) -> Option<Self> {
        let sum = |term: &dyn Fn(f64, f64) -> f64| -> f64 {
            points.iter().map(|it| term(it.bytes as f64 / GIB, time(it)) / time(it).powi(2)).sum()
        };
        let [n, x, y] = [sum(&|_, _| 1.0), sum(&|x, _| x), sum(&|_, y| y)];
        let (xx, xy) = (sum(&|x, _| x * x), sum(&|x, y| x * y));
        let per_gib_ns = ((n * xy - x * y) / (n * xx - x * x)).min(xy / xx).max(0.0);
        let per_call_ns = ((y - per_gib_ns * x) / n).max(0.0);
        let is_sound = points.len() > 1 && points.iter().all(|it| time(it) > 0.0);
        (is_sound && (per_call_ns + per_gib_ns).is_finite())
            .then_some(Self { per_call_ns, per_gib_ns })
    }

    pub(crate) fn of(self, bytes: f64) -> f64 {
        self.per_call_ns + bytes / GIB * self.per_gib_ns
    }
}

impl MappingTimes {
    /// Of a map and of an unmap.
    pub(crate) fn costs(&self) -> Option<[CallCost; 2]> {
        Some([
            CallCost::fit(&self.points, |it| it.map_ns)?,
            CallCost::fit(&self.points, |it| it.unmap_ns)?,
        ])
    }

    /// Of mapping and unmapping the pages of an I/O of this size.
    pub fn calls_ns(&self, bytes: u64) -> Option<f64> {
        let whole_pages = bytes.div_ceil(self.page_size.max(1)) as f64 * self.page_size as f64;
        Some(self.costs()?.iter().map(|cost| cost.of(whole_pages)).sum())
    }

    /// One thread, which maps by address while the drive is stopped.
    pub(crate) fn is_plain(&self) -> bool {
        self.case.threads == 1 && !self.case.by_file && !self.case.during_io
    }
}

/// How long a guest's memory takes to pin. `answer.json` has it as it is.
#[derive(Serialize)]
pub(crate) struct PinningEstimate {
    pub(crate) pages: PageSupply,
    pub(crate) page_size: u64,
    pub(crate) guest_bytes: f64,
    pub(crate) estimated_ns: f64,
    /// The whole start of a `pinned` guest of that size, its boot included.
    pub(crate) measured_start_ns: Option<f64>,
}

/// For a guest of `usual_bytes`, and for each that was measured. QEMU maps untouched memory through legacy VFIO.
pub(crate) fn pinning(
    mappings: &[MappingTimes],
    rows: &[Row],
    usual_bytes: f64,
) -> Vec<PinningEstimate> {
    let untouched = mappings.iter().filter(|it| it.is_plain() && !it.case.faulted_in);
    let mode = untouched.clone().filter(|it| it.costs().is_some()).map(|it| it.case.mode).min();
    let mut all = Vec::new();
    for times in untouched.filter(|it| Some(it.case.mode) == mode) {
        let Some([map, _]) = times.costs() else { continue };
        let guests = rows.iter().filter(|row| row.variant.assign == Assign::Pinned);
        let measured = guests.filter_map(|row| row.host.as_ref()).find(|host| {
            host.page_size == Some(times.page_size) && times.case.pages != PageSupply::Transparent
        });
        let measured = measured.map(|host| (host.guest_memory_bytes, Some(host.vm_start_ns)));
        all.extend([(usual_bytes, None)].into_iter().chain(measured).map(
            |(guest_bytes, measured_start_ns)| {
                let (pages, page_size, estimated_ns) =
                    (times.case.pages, times.page_size, map.of(guest_bytes));
                PinningEstimate { pages, page_size, guest_bytes, estimated_ns, measured_start_ns }
            },
        ));
    }
    all
}

/// What an I/O costs a core under `strict`. `answer.json` has it as it is.
#[derive(Serialize)]
pub(crate) struct StrictEstimate {
    pub(crate) mode: Mode,
    pub(crate) bs: u64,
    pub(crate) estimated_ns_per_io: f64,
    pub(crate) most_iops: f64,
    /// The CPU time without polling, and the rate, of such a cell.
    pub(crate) measured_ns_per_io: Option<f64>,
    pub(crate) measured_iops: Option<f64>,
}

/// For each block size that ran under `strict`, or else for that of `static`. An I/O takes its calls,
/// and the CPU time without polling that it has under `static`.
pub(crate) fn strict(mappings: &[MappingTimes], rows: &[Row]) -> Vec<StrictEstimate> {
    let cpu = |row: &Row| Some(row.useful_cpu_ns_per_io.as_ref()?.median());
    let estimates = |times: &MappingTimes| {
        let mode = times.case.mode;
        let with = |policy: Option<&'static str>| {
            rows.iter().filter(move |row| {
                let variant = &row.variant;
                (variant.assign, variant.mode, variant.page_size, variant.policy.as_deref())
                    == (Assign::None, mode, Some(times.page_size), policy)
            })
        };
        let is_base = |row: &&Row| {
            let is_beside = |it: &Row| {
                (it.settings.iodepth, it.settings.span) == (row.settings.iodepth, row.settings.span)
            };
            with(Some("strict")).any(is_beside)
        };
        let base = with(None).find(is_base).or(with(None).next_back())?;
        let estimate = |(row, is_strict): (&Row, bool)| {
            let Some(BlockSize::Bytes(bs)) = row.condition.bs else { return None };
            let estimated_ns_per_io = cpu(base)? + times.calls_ns(bs)?;
            let measured = Some(row).filter(|_| is_strict);
            let (measured_ns_per_io, measured_iops) =
                (measured.and_then(cpu), measured.and_then(Row::mean_iops));
            let most_iops = 1e9 / estimated_ns_per_io;
            Some(StrictEstimate {
                mode,
                bs,
                estimated_ns_per_io,
                most_iops,
                measured_ns_per_io,
                measured_iops,
            })
        };
        let rows = with(Some("strict")).map(|row| (row, true)).chain([(base, false)]);
        let mut all = Vec::from_iter(rows.filter_map(estimate));
        all.sort_by_key(|it| it.bs);
        all.dedup_by_key(|it| it.bs);
        Some(all)
    };
    mappings.iter().filter(|it| it.case.during_io).filter_map(estimates).flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fit(time: impl Fn(f64) -> f64) -> Option<[f64; 2]> {
        let point =
            |bytes: u64| MappingPoint { bytes, map_ns: time(bytes as f64 / GIB), unmap_ns: 0.0 };
        let cost =
            CallCost::fit(&[4 << 10, 64 << 10, 1 << 20, 16 << 20].map(point), |it| it.map_ns)?;
        Some([cost.per_call_ns, cost.per_gib_ns].map(f64::round))
    }

    #[test]
    fn a_line_is_found_again_and_no_part_is_negative() {
        assert_eq!(fit(|gib| 900.0 + 2e7 * gib), Some([900.0, 2e7]));
        // Noise of a tenth in the largest call is thousands of times the cost of a call.
        let [per_call, _] =
            fit(|gib| (900.0 + 2e9 * gib) * if gib > 0.01 { 1.1 } else { 1.0 }).unwrap();
        assert!((600.0..1200.0).contains(&per_call), "{per_call}");
        assert_eq!(fit(|gib| 2e9 * gib - 500.0).unwrap()[0], 0.0);
        assert_eq!(fit(|gib| 900.0 - 1e4 * gib).unwrap()[1], 0.0);
        assert_eq!(fit(|_| 0.0), None);
    }
}
