//! From axes to cells.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use nvfio_driver::PageSize;
use nvfio_driver::units::Size;
use nvfio_report::{Assign, Mode, Problem, Settings};

use super::axes::{Axes, STATIC, page_size};
use crate::job::CellScope;

const MAX_CELLS: usize = 5000;
const DEFAULT_MODES: [Mode; 5] =
    [Mode::Phys, Mode::Vfio, Mode::Iommufd, Mode::IoUring, Mode::IoUringPoll];

/// Every combination of the axes that apply to each mode, in the order given.
pub(crate) fn cells(workload: &str, axes: &Axes) -> Result<Vec<Settings>> {
    let mut grid = Grid(vec![Settings {
        workload: workload.to_owned(),
        assign: Assign::None,
        mode: Mode::Sim,
        page_size: None,
        policy: None,
        sidecore: false,
        domain: None,
        iodepth: None,
        numjobs: None,
        bs: None,
        span: None,
        options: BTreeMap::new(),
    }]);
    let (every, engine, kernel) = (CellScope::Every, CellScope::Engine, CellScope::Kernel);
    grid.cross(every, &axes.assign, |cell, &assign| cell.assign = assign)?;
    grid.cross(every, or(&axes.modes, &DEFAULT_MODES), |cell, &mode| cell.mode = mode)?;
    let levels: Vec<_> = PageSize::levels().iter().map(|size| size.bytes() as u64).collect();
    let page_sizes = or(&axes.page_sizes, &levels);
    grid.cross(engine, page_sizes, |cell, &size| cell.page_size = Some(size))?;
    grid.cross(engine, or(&axes.policies, &[STATIC.into()]), |cell, policy| {
        // Physical addresses are never mapped, and stay in the grid as the baseline.
        cell.policy = Some(if is_physical(cell) { STATIC } else { policy }.to_owned());
    })?;
    grid.cross(CellScope::Policy, &axes.sidecore, |cell, &on| cell.sidecore = on)?;
    grid.cross(kernel, or(&axes.domains, &["strict".into(), "lazy".into()]), |cell, domain| {
        let is_default = axes.domains.is_empty() && cell.assign != Assign::Viommu;
        let has_no_iommu = cell.assign == Assign::Pinned;
        cell.domain = Some(if is_default || has_no_iommu { "identity" } else { domain }.to_owned());
    })?;
    // Such a guest takes four of the host's gigantic pages, so it must be asked for.
    let is_gigantic =
        |cell: &Settings| cell.page_size.and_then(page_size).is_some_and(PageSize::is_gigantic);
    grid.0.retain(|cell| {
        !(cell.assign.is_guest() && axes.page_sizes.is_empty() && is_gigantic(cell))
    });
    grid.leave_out_the_meaningless(&axes.modes);
    grid.leave_out_the_impossible();

    grid.cross(every, &axes.loads, |cell, load| {
        (cell.iodepth, cell.numjobs) = (Some(load.iodepth), Some(load.numjobs));
    })?;
    grid.cross(every, &axes.iodepths, |cell, &depth| cell.iodepth = Some(depth))?;
    grid.cross(every, &axes.numjobs, |cell, &count| cell.numjobs = Some(count))?;
    grid.cross(every, &axes.block_sizes, |cell, &size| cell.bs = Some(size))?;
    grid.cross(engine, &axes.spans, |cell, &span| cell.span = Some(span))?;
    grid.cross(engine, &axes.pages, |cell, &pages| {
        cell.span = cell.page_size.map(|size| size * u64::from(pages));
    })?;
    for option in axes.set.iter().filter(|option| option.values.len() > 1) {
        // A mode that lacks such an option must not stand beside the others as if it had obeyed.
        let scope = Some(CellScope::of(option.name())).filter(|scope| !scope.changes_io());
        grid.cross(scope.unwrap_or(every), &option.values, |cell, setting| {
            cell.options.insert(option.key(), setting.value.clone().unwrap_or_default());
        })?;
    }
    Ok(grid.0)
}

fn or<'a, T>(chosen: &'a [T], default: &'a [T]) -> &'a [T] {
    if chosen.is_empty() { default } else { chosen }
}

struct Grid(Vec<Settings>);

impl Grid {
    /// Replaces each cell in `scope` with one for each of `values`, if there are any.
    fn cross<T>(
        &mut self,
        scope: CellScope,
        values: &[T],
        set: impl Fn(&mut Settings, &T),
    ) -> Result<()> {
        let mut seen = BTreeSet::new();
        for cell in std::mem::take(&mut self.0) {
            if values.is_empty() || !applies(scope, &cell) {
                self.0.push(cell);
                continue;
            }
            for value in values {
                let mut cell = cell.clone();
                set(&mut cell, value);
                if seen.insert(cell.clone()) {
                    self.0.push(cell);
                }
                ensure!(
                    self.0.len() <= MAX_CELLS,
                    "the grid is over the limit of {MAX_CELLS} cells"
                );
            }
        }
        Ok(())
    }

    /// A way of assigning that would vanish keeps its cells, and so does a mode that was `chosen`.
    fn leave_out_the_meaningless(&mut self, chosen: &[Mode]) {
        let meaningful = self.0.iter().filter(|cell| meaningless(cell).is_none());
        let (assigns, modes): (BTreeSet<_>, BTreeSet<_>) =
            meaningful.map(|cell| (cell.assign, cell.mode)).unzip();
        self.0.retain(|cell| {
            meaningless(cell).is_none()
                || !assigns.contains(&cell.assign)
                || chosen.contains(&cell.mode) && !modes.contains(&cell.mode)
        });
    }

    /// A mode or policy that would vanish keeps its cells, to be listed as skipped.
    fn leave_out_the_impossible(&mut self) {
        let way = |cell: &Settings| (cell.assign, cell.mode, cell.policy.clone());
        let possible = self.0.iter().filter(|cell| impossible(cell).is_none());
        let served: BTreeSet<_> = possible.map(way).collect();
        self.0.retain(|cell| impossible(cell).is_none() || !served.contains(&way(cell)));
    }
}

pub(crate) fn applies(scope: CellScope, cell: &Settings) -> bool {
    match scope {
        CellScope::Every => true,
        CellScope::Engine | CellScope::OwnCommand => !cell.mode.is_kernel(),
        CellScope::Policy => cell.policy.as_ref().is_some_and(|it| it != STATIC && it != "copy"),
        CellScope::Simulator => cell.mode == Mode::Sim,
        CellScope::Kernel => cell.mode.is_kernel(),
        CellScope::IoUring => cell.mode.is_kernel() && cell.mode != Mode::Libaio,
        CellScope::BlockLayer => {
            matches!(cell.mode, Mode::IoUring | Mode::IoUringPoll | Mode::Libaio)
        }
        CellScope::Passthrough => !applies(CellScope::BlockLayer, cell),
        CellScope::Interrupts => !cell.mode.is_kernel() && cell.mode != Mode::Phys,
    }
}

/// Whether nothing that the engine does maps memory.
fn is_physical(cell: &Settings) -> bool {
    cell.mode == Mode::Phys && cell.assign != Assign::Lent
}

/// Why the cell's mode makes no sense in its guest.
fn meaningless(cell: &Settings) -> Option<Problem> {
    let translates = matches!(cell.mode, Mode::Vfio | Mode::Iommufd)
        || cell.domain.as_ref().is_some_and(|domain| domain != "identity");
    let (reason, remedy) = match cell.assign {
        Assign::None => return None,
        _ if cell.mode == Mode::Sim => {
            ("the simulator cannot be given to a guest", "name a real drive, or pass --vm")
        }
        Assign::Pinned if translates => {
            ("a pinned guest has no IOMMU", "add phys or io_uring to --modes")
        }
        Assign::Viommu if !translates => (
            "the cell would not use the guest's IOMMU",
            "add vfio or iommufd to --modes, or strict or lazy to --domains",
        ),
        Assign::Lent if cell.mode != Mode::Phys => {
            ("only phys can use a lent drive", "add phys to --modes")
        }
        _ => return None,
    };
    Some(skipped(reason, remedy))
}

/// Why no machine can run the cell.
pub(crate) fn impossible(cell: &Settings) -> Option<Problem> {
    meaningless(cell).or_else(|| impossible_pages(cell))
}

fn impossible_pages(cell: &Settings) -> Option<Problem> {
    let size = cell.page_size.and_then(page_size)?;
    if cell.assign == Assign::Lent && size.is_gigantic() {
        Some(skipped("nvfio lend maps no more than 2 MiB at once", "add 2m to --page-sizes"))
    } else if is_physical(cell) && !size.is_huge() {
        let reason = format!("the kernel may move {} KiB pages under phys", size.bytes() >> 10);
        Some(skipped(reason, "add 2m to --page-sizes"))
    } else if cell.policy.as_ref().is_some_and(|policy| policy != STATIC) && size.is_gigantic() {
        let reason = format!(
            "a policy cannot protect {} GiB pages",
            size.bytes() as f64 / f64::from(1 << 30)
        );
        Some(skipped(reason, format!("add {} or 2m to --page-sizes", PageSize::base())))
    } else {
        None
    }
}

pub(crate) fn skipped(reason: impl Into<String>, remedy: impl Into<String>) -> Problem {
    Problem::Skipped { reason: reason.into(), remedy: remedy.into() }
}

/// Such as `vfio 4k strict iodepth=32`.
pub(crate) fn label(cell: &Settings) -> String {
    let words = [
        cell.assign.is_guest().then(|| cell.assign.to_string()),
        Some(cell.mode.to_string()),
        cell.page_size.map(|size| Size(size).to_string()),
        cell.policy.clone().filter(|policy| policy != STATIC),
        cell.sidecore.then(|| "sidecore".into()),
        cell.domain.clone(),
        cell.iodepth.map(|depth| format!("iodepth={depth}")),
        cell.numjobs.map(|count| format!("numjobs={count}")),
        cell.bs.map(|size| format!("bs={}", Size(size))),
        cell.span.map(|size| format!("span={}", Size(size))),
    ];
    let options = cell.options.iter().map(|(name, value)| format!("{name}={value}"));
    words.into_iter().flatten().chain(options).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn labels(flags: &str) -> Result<Vec<String>> {
        let axes = Axes::try_parse_from(flags.split_whitespace())?;
        Ok(cells("job", &axes)?.iter().map(label).collect())
    }

    #[test]
    fn the_default_grid_has_eight_engine_cells_and_two_of_the_kernel() {
        let expected = "phys 2m,phys 1g,vfio 4k,vfio 2m,vfio 1g,iommufd 4k,iommufd 2m,iommufd 1g,\
                        io_uring identity,io_uring-poll identity";
        assert_eq!(labels("").unwrap().join(","), expected);
    }

    #[test]
    fn an_axis_multiplies_only_the_cells_that_it_applies_to() {
        let flags = "--modes phys,vfio,io_uring --page-sizes 2m,2M --policies static,strict \
                     --sidecore off,on --pages 4 --set fixedbufs=0,1 --set dma_quota=1g,2g";
        let expected = [
            "phys 2m span=8m",
            "vfio 2m span=8m",
            "vfio 2m strict span=8m dma_quota=1g",
            "vfio 2m strict span=8m dma_quota=2g",
            "vfio 2m strict sidecore span=8m dma_quota=1g",
            "vfio 2m strict sidecore span=8m dma_quota=2g",
            "io_uring identity fixedbufs=0",
            "io_uring identity fixedbufs=1",
        ];
        assert_eq!(labels(flags).unwrap(), expected);
    }

    #[test]
    fn copy_gets_no_sidecore_and_no_quota_since_the_engine_would_refuse_them() {
        let flags = "--modes vfio --page-sizes 4k,1g --policies copy --sidecore off,on \
                     --set dma_quota=1g,2g";
        assert_eq!(labels(flags).unwrap(), ["vfio 4k copy"]);
    }

    #[test]
    fn a_mode_with_no_possible_cell_does_not_vanish() {
        assert_eq!(labels("--modes phys,vfio --page-sizes 4k").unwrap(), ["phys 4k", "vfio 4k"]);
    }

    #[test]
    fn each_guest_gets_only_the_cells_that_make_sense_in_it() {
        let flags = "--assign pinned,viommu,lent --modes phys,vfio,io_uring --policies static,strict --page-sizes 4k,2m,1g";
        let expected = "pinned phys 2m,pinned phys 1g,pinned io_uring identity,\
                        viommu vfio 4k,viommu vfio 4k strict,viommu vfio 2m,viommu vfio 2m strict,viommu vfio 1g,\
                        viommu io_uring strict,viommu io_uring lazy,\
                        lent phys 4k,lent phys 4k strict,lent phys 2m,lent phys 2m strict";
        assert_eq!(labels(flags).unwrap().join(","), expected);
        assert_eq!(labels("--assign pinned --modes phys").unwrap(), ["pinned phys 2m"]);
        assert_eq!(labels("--assign lent").unwrap(), ["lent phys 4k", "lent phys 2m"]);
        let kept_to_be_skipped = labels("--assign none,lent --modes io_uring").unwrap();
        assert_eq!(kept_to_be_skipped, ["io_uring identity", "lent io_uring identity"]);
    }

    #[test]
    fn a_huge_grid_is_refused() {
        let many = (1..100).map(|n| n.to_string()).collect::<Vec<_>>().join(",");
        let error = labels(&format!("--iodepths {many} --numjobs {many}")).unwrap_err();
        assert!(error.to_string().contains("limit of 5000 cells"));
    }
}
