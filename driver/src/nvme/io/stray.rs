//! A read that no correct driver would send, to show what the IOMMU stops.

use super::IoQueue;
use crate::nvme::Error;
use crate::spec::command::io;
use crate::spec::{PAGE, RawCommand};

impl IoQueue {
    /// Has the drive read the first namespace's first block to where it found tag 0's buffer in the
    /// last I/O, without mapping that again. Only this queue's own memory was ever there.
    ///
    /// Whether the drive reports an error does not show whether the data arrived, so none is given.
    #[doc(hidden)]
    pub fn read_to_last_address(&mut self) -> Result<(), Error> {
        let (namespace, slot) = (&self.namespaces[0], &self.slots[0]);
        let (format, address) = (namespace.format(), slot.prps.address());
        let fits = format.metadata_size == 0 && format.data_size <= PAGE;
        let is_used_page = address != 0 && address.is_multiple_of(PAGE as u64);
        if self.buffers.region().is_some() || !slot.is_free() || !fits || !is_used_page {
            let needs = "a stray read needs a policy, plain blocks, and an I/O that has ended";
            return Err(Error::Misuse(needs.into()));
        }
        let read =
            RawCommand { nsid: namespace.nsid().get(), ..RawCommand::at_block(io::READ, 0, 0, 0) };
        namespace.controller().send_unchecked(read.encode([address, 0], 0))
    }
}
