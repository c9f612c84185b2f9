//! Each check on the simulator, sound and with a planted fault.

use nvfio_driver::sim::{Fault, Simulator, SimulatorOptions};
use nvfio_driver::{Namespace, PageSize, Policy, RawCommand};

use super::reference::{PAGE, Reference, SampleLayout};
use super::results::{CheckName, CheckStatus, SelfCheck};
use super::{checks, protection};

const LAYOUT: SampleLayout =
    SampleLayout { block: 512, bytes: 1 << 20, largest_transfer: 16 << 10, regions: 2 };

fn attach(simulator: &Simulator, fault: Option<Fault>) -> Namespace {
    let mut options = SimulatorOptions::default();
    options.fault = fault;
    simulator.attach(&options).unwrap().namespace(None).unwrap()
}

/// Puts samples on the simulator, as the kernel would have found them.
fn reference(simulator: &Simulator) -> Reference {
    let (namespace, mut identify) = (attach(simulator, None), [[0; PAGE]; 2]);
    let commands = [RawCommand::identify(1, None), RawCommand::identify(0, Some(namespace.nsid()))];
    for (command, page) in commands.iter().zip(&mut identify) {
        namespace.controller().admin_command(command, page).unwrap();
    }
    let reference =
        Reference { nsid: namespace.nsid(), identify, samples: LAYOUT.samples(0), writable: None };
    let open = checks::quick(&namespace, PageSize::base(), &reference, &mut Vec::new());
    open.unwrap().write(&reference.samples).unwrap();
    reference
}

fn failed(checks: &[SelfCheck]) -> Vec<CheckName> {
    checks.iter().filter(|it| it.status == CheckStatus::Fail).map(|it| it.name).collect()
}

fn failures(
    fault: Option<Fault>,
    plant: impl FnOnce(&mut Reference, &Namespace),
) -> Vec<CheckName> {
    let simulator = Simulator::default();
    let (mut reference, mut found) = (reference(&simulator), Vec::new());
    let namespace = attach(&simulator, fault);
    plant(&mut reference, &namespace);
    if let Some(mut open) = checks::quick(&namespace, PageSize::base(), &reference, &mut found) {
        found.extend([
            open.flush(),
            open.abort(),
            checks::error_log(namespace.controller(), &mut 0),
        ]);
    }
    failed(&found)
}

#[test]
fn each_check_fails_on_its_own_fault() {
    use CheckName::*;
    assert_eq!(failures(None, |_, _| ()), []);
    assert_eq!(failures(None, |it, _| it.identify[0][30] ^= 1), [Identify]);
    assert_eq!(failures(None, |it, _| it.identify[1][0] ^= 1), [Identify]);
    assert_eq!(failures(None, |it, _| it.samples[5].data[4100] ^= 1), [Reads]);
    assert_eq!(failures(None, |it, _| it.samples[0].offset += 512), [Reads]);
    assert_eq!(failures(Some(Fault::MediaError(3)), |_, _| ()), [Reads]);
    let flush = 2 * LAYOUT.samples(0).len() as u64 + 1;
    assert_eq!(failures(Some(Fault::Failing(flush)), |_, _| ()), [Flush]);
    assert_eq!(failures(Some(Fault::Fatal(flush)), |_, _| ()), [Flush, Abort, ErrorLog]);
    let refused = |_: &mut _, it: &Namespace| {
        it.controller().admin_command(&RawCommand::get_feature(6), &mut []).unwrap_err();
    };
    assert_eq!(failures(None, refused), [ErrorLog]);
    let take_all_queues = |_: &mut _, it: &Namespace| {
        let options = nvfio_driver::QueueOptions::new(1, 512);
        while let Ok(queue) = nvfio_driver::IoQueue::open(std::slice::from_ref(it), &options) {
            std::mem::forget(queue);
        }
    };
    assert_eq!(failures(None, take_all_queues), [Queue]);
}

#[test]
fn protection_fails_where_a_stray_read_arrives_or_is_not_logged() {
    let namespace = attach(&Simulator::default(), None);
    let sound = [
        protection::window(&namespace, Policy::Deferred),
        protection::protection(&namespace, Policy::Strict, || true),
    ];
    assert_eq!(failed(&sound), [], "{sound:?}");
    for (check, words) in [
        (protection::window(&namespace, Policy::Strict), "did not reach"),
        (protection::protection(&namespace, Policy::Deferred, || true), "changed a buffer"),
        (protection::protection(&namespace, Policy::Strict, || false), "logged no fault"),
    ] {
        assert!(check.status == CheckStatus::Fail && check.found.contains(words), "{check:?}");
    }
}

#[test]
fn samples_lie_on_both_sides_of_each_boundary_and_never_overlap() {
    for (block, bytes) in [(512, 1 << 40), (4096, 1 << 30), (512, 8 << 20), (4096, 64 << 10)] {
        let layout = SampleLayout { block, bytes, largest_transfer: 128 << 10, regions: 10 };
        let all = (0..10).flat_map(|region| layout.samples(region));
        let mut all: Vec<_> = all.map(|it| it.offset..it.offset + it.data.len() as u64).collect();
        all.sort_by_key(|range| range.start);
        assert!(all.is_sorted_by(|a, b| a.end <= b.start) && all[all.len() - 1].end == bytes);
        for boundary in [4096, 8192, 128 << 10, 2 << 20].into_iter().filter(|_| bytes >= 1 << 30) {
            let has = |len: usize| all.iter().any(|range| range.end - range.start == len as u64);
            assert!(
                has(boundary)
                    && has(boundary + block)
                    && (boundary == block || has(boundary - block))
            );
        }
    }
}
