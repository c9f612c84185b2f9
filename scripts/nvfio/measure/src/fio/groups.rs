//! fio's groups. They decide what is reported together, but also which jobs end together.
//!
//! Each section is a group of its own, and so one entry of fio's JSON, unless that would change
//! when jobs end. Then the job file's groups stay, and fio reports each thread.

use anyhow::{Result, ensure};

use super::placement::PlacedSection;
use crate::job::Section;

pub(super) fn assign(sections: &mut [PlacedSection]) -> Result<()> {
    // To fio, `exitall` in one section holds for all.
    let ends_groups = sections.iter().any(|placed| {
        placed.section.get("exitall").is_some() || placed.section.is_on("exitall_on_error")
    });
    for group in sections.chunk_by_mut(|_, next| !starts_group(next)) {
        let is_steady_together =
            |section: &Section| is_steady(section) && section.original.is_on("group_reporting");
        if let Some(other) = group.iter().find(|placed| placed.job.name != group[0].job.name) {
            ensure!(
                !is_steady_together(&group[0].section),
                "[{}] and [{}] would reach a steady state only as one sum, and a sweep reports \
                 each. Put new_group or stonewall between them",
                group[0].job.name,
                other.job.name
            );
        }
        let stays = ends_groups && group.len() > 1;
        for (index, placed) in group.iter_mut().enumerate() {
            let section = &mut placed.section;
            let is_steady_alone = is_steady(section) && !is_steady_together(section);
            placed.job.by_thread = stays || is_steady_alone && placed.job.numjobs > 1;
            if index == 0 || !stays {
                section.set("new_group", 1);
            }
            section.set("group_reporting", u8::from(!placed.job.by_thread));
        }
    }
    Ok(())
}

fn starts_group(placed: &PlacedSection) -> bool {
    placed.job.stonewall || placed.is_first_copy && placed.section.original.is_on("new_group")
}

fn is_steady(section: &Section) -> bool {
    section.is_on("steadystate_duration")
}
