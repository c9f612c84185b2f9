use std::ops::Range;
use std::time::Duration;

use nvfio_driver::lending::channel::{PinRequest, RUN_BYTES, operation, status};
use nvfio_util::lock;

use crate::model::{LEAVES, MEMORY, ModelGuest, PAGE, QUOTA, feed_to, sound};

fn noise(memory: Range<u64>, quota: u64) -> [usize; 9] {
    let (mut random, mut done) = (fastrand::Rng::with_seed(1), [0; 9]);
    for _ in 0..150 {
        let bytes: Vec<_> = (0..8000).map(|_| random.u8(..)).collect();
        for (operation, count) in feed_to(ModelGuest::new(memory.clone(), quota), &bytes) {
            done[usize::try_from(operation).unwrap()] += count;
        }
    }
    done
}

#[test]
fn whatever_the_guest_writes_only_its_memory_is_pinned_and_within_the_quota() {
    let done = noise(MEMORY, QUOTA);
    assert!(done[1..].iter().all(|&count| count > 500), "too few got through: {done:?}");
}

#[test]
#[should_panic(expected = "not the guest's memory")]
fn the_model_catches_a_host_that_pins_other_memory() {
    noise(MEMORY.start..MEMORY.end + RUN_BYTES, QUOTA);
}

#[test]
#[should_panic(expected = "over the quota")]
fn the_model_catches_a_host_that_exceeds_the_quota() {
    noise(MEMORY, 2 * QUOTA);
}

fn tracking() -> ModelGuest {
    let mut guest = ModelGuest::new(MEMORY, QUOTA);
    guest.write_directory();
    assert_eq!(guest.ask(sound(operation::TRACK, 0, 0)).unwrap().status, status::DONE);
    guest
}

fn status_of(guest: &mut ModelGuest, request: PinRequest) -> u64 {
    guest.ask(request).unwrap().status
}

#[test]
fn an_idle_page_is_unpinned_and_one_in_use_is_not() {
    let mut guest = tracking();
    for page in [0, 700] {
        assert_eq!(status_of(&mut guest, sound(operation::PIN, page, 1)), status::DONE);
    }
    guest.write(LEAVES + 4 * 700, &0x8000_0001u32.to_ne_bytes());
    (0..10).for_each(|_| guest.wait(Duration::from_millis(10)));
    let pinned = Vec::from_iter(lock(&guest.iommu).mappings.clone());
    assert_eq!(pinned, [(sound(operation::PIN, 700, 1).iova, PAGE)]);
}

#[test]
fn at_the_quota_idle_pages_make_room_and_pages_in_use_do_not() {
    for (users, expected) in [(0u32, status::DONE), (1, status::FULL)] {
        let mut guest = tracking();
        assert_eq!(status_of(&mut guest, sound(operation::PIN, 0, 512)), status::DONE);
        guest.write(LEAVES, &users.to_ne_bytes());
        assert_eq!(status_of(&mut guest, sound(operation::MAP, 1024, 512)), expected);
    }
}

#[test]
fn the_drive_is_stopped_before_memory_that_it_can_reach_leaves_the_guest() {
    let mut guest = ModelGuest::new(MEMORY, QUOTA);
    assert_eq!(status_of(&mut guest, sound(operation::MAP, 8, 1)), status::DONE);
    guest.host.remove_memory(0..PAGE);
    assert_eq!(lock(&guest.iommu).stopped_with, None);
    guest.host.remove_memory(MEMORY);
    let iommu = lock(&guest.iommu);
    assert_eq!((iommu.stopped_with, iommu.pinned()), (Some(1), 0));
}
