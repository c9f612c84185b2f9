//! What a job asks for beyond plain reads and writes: whether a namespace has it, and its record.

use nvfio_driver::{Namespace, Operation};

use crate::job::Job;

/// Refuses options that contradict one another, before any drive is touched.
pub(crate) fn check_agreement(job: &Job) -> Result<(), &'static str> {
    let (commands, workload) = (&job.options.commands, &job.workload);
    if commands.zone_append && commands.write_mode.is_some() {
        Err("zone_append and write_mode each choose the command for writes.\nRemove one")
    } else if commands.initial_zone_reset && workload.is_read_only {
        Err("initial_zone_reset erases the namespace, and fio has --readonly.\nRemove one")
    } else if commands.compares && workload.verifies && !workload.verifies_a_pattern {
        Err("verify_mode=compare needs data that fio can make again.\n\
             Use verify=pattern and verify_pattern, without experimental_verify")
    } else {
        Ok(())
    }
}

/// What the user may not expect of the job's options.
pub(crate) fn notice(job: &Job) -> Option<String> {
    let commands = &job.options.commands;
    let is_merged =
        commands.uses_sgl && commands.element_size.is_some() && !commands.keeps_elements_apart;
    is_merged.then(|| {
        "a contiguous buffer takes one descriptor whatever sge_size is, as in SPDK. \
         disable_pcie_sgl_merge=1 gives each element its own"
            .into()
    })
}

/// Refuses what `namespace` lacks. The error is to follow its name.
pub(crate) fn check_on(job: &Job, namespace: &Namespace) -> Result<(), String> {
    let (commands, workload, format) = (&job.options.commands, &job.workload, namespace.format());
    let write_option = commands.write_option().filter(|_| workload.writes);
    let has_tuples_in_buffer =
        format.pi.is_some() && format.buffer_block_size(commands.pi.by_drive) > format.data_size;
    let fault = if workload.trims
        && !job.resets_to_trim(namespace)
        && !namespace.supports(Operation::Trim)
    {
        "the drive cannot trim.\nUse another rw".into()
    } else if namespace.zoning().is_none() && (commands.initial_zone_reset || commands.zone_append)
    {
        let option = if commands.zone_append { "zone_append" } else { "initial_zone_reset" };
        format!("{option} needs zones, and it has none.\nRemove it, or use a zoned namespace")
    } else if let Some(option) = write_option.filter(|_| !namespace.supports(commands.write())) {
        format!("the drive lacks the command for {option}.\nRemove it, or use another drive")
    } else if job.compares() && !namespace.supports(Operation::Compare) {
        "the drive lacks the command for verify_mode=compare.\nRemove it, or use another drive"
            .into()
    } else if job.compares() && format.pi.is_some() && commands.pi.by_drive {
        "verify_mode=compare has to send each block's protection information.\nSet pi_act=0".into()
    } else if commands.pi.checks_any() && format.pi.is_none() {
        format!(
            "pi_chk needs protection information, and its format is {format}.\n\
             Remove it, or use a namespace that is formatted with some"
        )
    } else if !commands.pi.by_drive && format.metadata_size == 0 {
        "pi_act=0 needs metadata, and it has none.\n\
         Remove it, or use a namespace that is formatted with some"
            .into()
    } else if workload.verifies && has_tuples_in_buffer {
        format!(
            "its format is {format}, so protection information overwrites what verify would check.\n\
             Check the data with pi_chk=GUARD instead"
        )
    } else {
        return Ok(());
    };
    Err(fault)
}

/// The options that have shaped the job's commands on `namespace`, as a job file has them.
pub(crate) fn in_use(job: &Job, namespace: &Namespace) -> Vec<String> {
    let (commands, workload) = (&job.options.commands, &job.workload);
    let (pi, sgl) = (namespace.format().pi.map(|_| commands.pi), commands.sgl());
    let flag = |is_on: bool, text: &str| is_on.then(|| text.to_owned());
    let features = [
        pi.map(|pi| format!("pi_act={}", u8::from(pi.by_drive))),
        pi.filter(|pi| pi.checks_any()).map(|_| format!("pi_chk={}", commands.checks())),
        flag(workload.uses_zones, "zonemode=zbd"),
        flag(commands.initial_zone_reset, "initial_zone_reset=1"),
        flag(workload.uses_placement, "fdp=1"),
        commands.write_option().filter(|_| workload.writes),
        flag(
            workload.writes
                && commands.deallocates_zeroes
                && commands.write() == Operation::WriteZeroes,
            "deac=1",
        ),
        flag(job.compares(), "verify_mode=compare"),
        flag(workload.reads && commands.read_fua, "readfua=1"),
        flag(workload.writes && job.has_durable_writes(), "writefua=1"),
        (workload.trim_ranges > 1).then(|| format!("num_range={}", workload.trim_ranges)),
        flag(sgl.is_some(), "enable_sgl=1"),
        sgl.and_then(|sgl| sgl.element_size).map(|size| format!("sge_size={size}")),
        flag(job.options.interrupts, "enable_interrupts=1"),
    ];
    features.into_iter().flatten().collect()
}
