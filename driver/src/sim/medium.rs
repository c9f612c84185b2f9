//! What the simulated drive stores. Only what was written takes memory.

use std::collections::HashMap;

pub(super) const NAMESPACE_BYTES: u64 = 1 << 30;
/// By namespace, from the first.
pub(super) const BLOCK_SHIFTS: [u8; 2] = [9, 12];
const SECTOR: usize = 512;

#[derive(Default)]
pub(super) struct Medium {
    /// By namespace and byte offset.
    sectors: HashMap<(u32, u64), Box<[u8; SECTOR]>>,
}

impl Medium {
    pub(super) fn read(&self, nsid: u32, offset: u64, data: &mut [u8]) {
        for (sector, at) in data.as_chunks_mut().0.iter_mut().zip((offset..).step_by(SECTOR)) {
            *sector = self.sectors.get(&(nsid, at)).map_or([0; SECTOR], |stored| **stored);
        }
    }

    pub(super) fn write(&mut self, nsid: u32, offset: u64, data: &[u8]) {
        for (sector, at) in data.as_chunks().0.iter().zip((offset..).step_by(SECTOR)) {
            self.sectors.insert((nsid, at), Box::new(*sector));
        }
    }

    pub(super) fn deallocate(&mut self, nsid: u32, offset: u64, len: u64) {
        for at in (offset..offset + len).step_by(SECTOR) {
            self.sectors.remove(&(nsid, at));
        }
    }
}
