//! `--write-limit`: it lowers what the sections write, and only where it must.

use anyhow::{Context, Result, ensure};
use nvfio_driver::units::Size;

use super::placement::PlacedSection;
use crate::workload::WRITE;

/// How many standard deviations a mix's writes may lie above their mean within the limit.
const MARGIN: f64 = 5.0;

/// Holds sections that share their drives to `limit` bytes between them. A thread that asks for no
/// more than its share keeps it all, and the others divide the rest.
pub(super) fn limit_writes(mut sections: Vec<&mut PlacedSection>, limit: u64) -> Result<()> {
    let mut demands = Vec::new();
    for placed in &mut sections {
        let demand = demand(placed).with_context(|| format!("[{}]", placed.section.name))?;
        demands.extend((demand > 0).then_some((demand, placed)));
    }
    // What cannot be cut comes first.
    demands.sort_by_key(|(demand, placed)| (can_be_cut(placed), *demand));
    let threads = |placed: &PlacedSection| u64::from(placed.workload.numjobs);
    let mut waiting: u64 = demands.iter().map(|(_, placed)| threads(placed)).sum();
    let mut left = limit;
    for (demand, placed) in demands {
        let share = left / if can_be_cut(placed) { waiting } else { threads(placed) };
        if demand > share {
            cut(placed, share)
                .with_context(|| format!("--write-limit: [{}]", placed.section.name))?;
        }
        left -= demand.min(share) * threads(placed);
        waiting -= threads(placed);
    }
    Ok(())
}

fn can_be_cut(placed: &PlacedSection) -> bool {
    placed.workload.replay.is_none() && !placed.is_verified_later
}

/// The most bytes that one thread writes.
fn demand(placed: &PlacedSection) -> Result<u64> {
    let workload = &placed.workload;
    if let Some(replay) = &workload.replay {
        return Ok(replay.written);
    } else if workload.write_share == 0.0 {
        return Ok(0);
    } else if workload.time_based {
        return Ok(u64::MAX);
    }
    let by_count = workload.number_ios.map(|ios| ios.saturating_mul(workload.all_sizes().most));
    let amount = placed.amount.into_iter().chain(by_count).min().context(
        "--write-limit needs its size, and the drive's is not known while another tool has it. \
         Give the section a size in bytes",
    )?;
    Ok(written(placed, amount.saturating_mul(workload.loops)))
}

/// The most that is written among `amount` bytes of the section's I/O.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a share of a u64")]
fn written(placed: &PlacedSection, amount: u64) -> u64 {
    let (all, write) = (placed.workload.all_sizes(), &placed.workload.sizes[WRITE]);
    let mean = placed.workload.write_share;
    let ios = (amount / all.most).max(1) as f64;
    let writes = (mean + MARGIN * (mean * (1.0 - mean) / ios).sqrt()).min(1.0);
    let bytes = writes * write.most as f64;
    let most = (amount as f64 * bytes / (bytes + (1.0 - writes) * all.least as f64)) as u64;
    if writes < 1.0 { most } else { amount }
}

fn cut(placed: &mut PlacedSection, share: u64) -> Result<()> {
    ensure!(
        can_be_cut(placed),
        "it writes more than {}, and cannot be cut short, since it replays a log or another \
         section verifies its data. Raise the limit, or make the section smaller",
        Size(share)
    );
    // fio starts an I/O as long as a byte is left to do.
    let (sizes, write) = (placed.workload.all_sizes(), &placed.workload.sizes[WRITE]);
    let is_uniform = sizes.least == sizes.most;
    let room = if is_uniform { share } else { share.saturating_sub(write.most) };
    let (mut fits, mut too_much) = (0, u64::MAX / sizes.least);
    while too_much - fits > 1 {
        let blocks = fits.midpoint(too_much);
        *if written(placed, blocks * sizes.least) <= room { &mut fits } else { &mut too_much } =
            blocks;
    }
    ensure!(
        fits > 0,
        "its share of {} is less than one of its writes. Raise the limit",
        Size(share)
    );
    // fio overlooks io_size in a job that is time_based, and multiplies it by loops.
    placed.section.retain(|name| !matches!(name, "time_based" | "loops" | "number_ios"));
    placed.section.set("io_size", fits * sizes.least);
    Ok(())
}
