//! Whether the IOMMU stops a read that is aimed at a page of our own which is no longer mapped.

use std::time::Duration;

use anyhow::{Result, ensure};
use nvfio_driver::{IoQueue, Namespace, Operation, Policy, QueueOptions};
use nvfio_util::wait_for;

use super::checks::transfer;
use super::reference::PAGE;
use super::results::{CheckName, SelfCheck};

/// Longer than the five seconds for which the kernel holds back further faults after a burst.
const LOG_LIMIT: Duration = Duration::from_secs(6);
/// So that the window is still open on a slow machine.
const DEFERRAL: Duration = Duration::from_secs(3600);

/// Whether a read changes a buffer whose I/O has ended under `policy`.
fn reaches_released_buffer(namespace: &Namespace, policy: Policy) -> Result<bool> {
    let mut options = QueueOptions::new(1, PAGE);
    options.buffer_alignment = PAGE;
    (options.protection.policy, options.protection.age) = (policy, DEFERRAL);
    let mut queue = IoQueue::open(std::slice::from_ref(namespace), &options)?;
    let mut data = vec![0; namespace.format().data_size];
    // A real read first, so that the IOTLB has seen the address.
    transfer(&mut queue, Operation::Read, 0, data.len())?;
    queue.copy_from_buffer(0, &mut data);
    let inverse: Vec<u8> = data.iter().map(|byte| !byte).collect();
    queue.copy_to_buffer(0, &inverse);
    let sent = queue.read_to_last_address();
    queue.copy_from_buffer(0, &mut data);
    // Some drives stop after a fault, and are reset.
    if namespace.controller().failure().is_none() {
        sent?;
    }
    Ok(data != inverse)
}

/// The stray read must arrive while `policy` has yet to unmap, or else its absence would prove nothing.
pub(super) fn window(namespace: &Namespace, policy: Policy) -> SelfCheck {
    CheckName::Window.judged(reaches_released_buffer(namespace, policy).and_then(|arrives| {
        ensure!(arrives, "under {policy}, a stray read did not reach a page that was still mapped");
        Ok(format!("under {policy}, a stray read reached a buffer after its I/O, before the unmap"))
    }))
}

/// `has_logged_fault` tells whether the kernel has logged one since it was last asked.
pub(super) fn protection(
    namespace: &Namespace,
    policy: Policy,
    mut has_logged_fault: impl FnMut() -> bool,
) -> SelfCheck {
    has_logged_fault();
    let mut attempt = || -> Result<bool> {
        let arrives = reaches_released_buffer(namespace, policy)?;
        ensure!(!arrives, "under {policy}, a stray read changed a buffer after its I/O");
        Ok(wait_for(LOG_LIMIT, || has_logged_fault().then_some(())).is_some())
    };
    let mut check = || {
        let is_logged = attempt()? || namespace.controller().failure().is_none() && attempt()?;
        ensure!(is_logged, "a stray read left the page unchanged, but the kernel logged no fault");
        Ok(format!(
            "under {policy}, a stray read left the page unchanged, and the kernel logged the fault"
        ))
    };
    CheckName::Protection.judged(check())
}
