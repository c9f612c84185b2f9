//! The buffer that each tag holds, as a caller reaches and moves it.

use std::ptr::NonNull;

use super::IoQueue;
use crate::nvme::IoError;

impl IoQueue {
    /// The first byte of the memory in which all buffers lie. It starts a page.
    pub fn memory(&self) -> NonNull<u8> {
        self.buffers.start()
    }

    /// The first byte of `tag`'s buffer, which is valid as long as the queue. The drive changes it
    /// during a read, so make no reference to it then. `None` if there is no such tag.
    pub fn buffer(&self, tag: usize) -> Option<NonNull<u8>> {
        let offset = self.slots[..self.options.depth].get(tag)?.offset;
        NonNull::new(self.memory().as_ptr().wrapping_add(offset))
    }

    /// Moves `tag`'s buffer to `offset` in the [memory](Self::memory), for the I/Os that it is
    /// submitted with from now on. At first the buffers lie one after another, by tag. While a read is
    /// in flight, no other I/O may use its bytes.
    #[inline(always)]
    pub fn place_buffer(&mut self, tag: usize, offset: usize) -> Result<(), IoError> {
        let has_room = self.buffers.has_room_at(offset);
        let reason = "there is no such tag, or its buffer would be misaligned or out of bounds";
        match self.slots.get_mut(tag).filter(|_| has_room) {
            Some(slot) if slot.is_free() => {
                slot.offset = offset;
                self.buffers.describe(tag, slot, &mut self.lists);
            }
            // A command in flight may be reading the tag's list, so that waits for its end.
            Some(_) if tag < self.options.depth => {
                self.adopt(tag);
                self.slots[tag].offset = offset;
            }
            _ => return Err(IoError::Invalid(reason)),
        }
        Ok(())
    }

    /// Copies `data` to the start of `tag`'s buffer.
    ///
    /// # Panics
    /// If there is no such tag, or `data` is longer than the largest I/O.
    pub fn copy_to_buffer(&mut self, tag: usize, data: &[u8]) {
        assert!(data.len() <= self.options.largest_io, "beyond the buffer");
        self.buffers.dwords().write(self.slots[..self.options.depth][tag].offset, data);
    }

    /// Fills `data` from the start of `tag`'s buffer. During a read, it gets old or new bytes.
    ///
    /// # Panics
    /// If there is no such tag, or `data` is longer than the largest I/O.
    pub fn copy_from_buffer(&self, tag: usize, data: &mut [u8]) {
        assert!(data.len() <= self.options.largest_io, "beyond the buffer");
        self.buffers.dwords().read(self.slots[..self.options.depth][tag].offset, data);
    }
}
