//! Model-checks the race between `tracked`'s I/O thread and its manager, on the real page state.

#[path = "../src/dma/policy/tracked/page_state.rs"]
mod page_state;

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU32;
use loom::sync::{Arc, Mutex};
use page_state::{PageState, try_unpin};

/// One extent of two pages.
#[derive(Default)]
struct Model {
    pages: [PageState; 2],
    /// The policy's lock, and whether its pinned set has the extent.
    pinned: Mutex<bool>,
    /// The IOMMU. Loom fails a use of it that is not ordered with every map and unmap.
    is_mapped: UnsafeCell<bool>,
}

// SAFETY: loom runs one thread at a time, and checks each access to the cell.
unsafe impl Sync for Model {}

impl Model {
    fn set_mapped(&self, pinned: &mut bool, is_mapped: bool) {
        // SAFETY: see `Sync`.
        self.is_mapped.with_mut(|cell| unsafe { *cell = is_mapped });
        *pinned = is_mapped;
    }

    fn io(&self, page: usize) {
        if !self.pages[page].enter() {
            let mut pinned = self.pinned.lock().unwrap();
            if !*pinned {
                self.set_mapped(&mut pinned, true);
                self.pages.iter().for_each(PageState::set_pinned);
            }
        }
        // SAFETY: see `Sync`.
        assert!(self.is_mapped.with(|cell| unsafe { *cell }), "DMA to an unmapped page");
        self.pages[page].leave();
    }

    fn scan(&self, unpin: fn(&[PageState]) -> bool) {
        let mut pinned = self.pinned.lock().unwrap();
        let is_idle = self.pages.iter().filter(|page| page.take_activity()).count() == 0;
        if *pinned && is_idle && unpin(&self.pages) {
            self.set_mapped(&mut pinned, false);
        }
    }
}

fn check(unpin: fn(&[PageState]) -> bool) {
    let mut checker = loom::model::Builder::new();
    checker.preemption_bound = Some(4);
    checker.check(move || {
        let model = Arc::new(Model::default());
        model.io(0);
        model.scan(unpin);
        let managed = Arc::clone(&model);
        let manager = loom::thread::spawn(move || (0..2).for_each(|_| managed.scan(unpin)));
        model.io(1);
        model.io(0);
        manager.join().unwrap();
        (0..2).for_each(|_| model.scan(unpin));
        assert!(!*model.pinned.lock().unwrap(), "an idle extent stayed pinned");
    });
}

#[test]
fn a_page_in_use_is_never_unpinned() {
    check(|pages| try_unpin(pages.iter()));
}

#[test]
#[should_panic(expected = "Concurrent read and write")]
fn the_model_catches_a_manager_that_trusts_its_scan() {
    check(|_| true);
}
