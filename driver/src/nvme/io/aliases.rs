//! Reaching one buffer through many IOVAs, so that two I/Os can differ in their translation alone.

use std::ops::Range;

use super::IoQueue;
use crate::dma::Aliases;
use crate::nvme::{Error, IoError};

#[doc(hidden)]
impl IoQueue {
    /// Maps the one page that holds the buffers `count` more times, and returns those IOVAs.
    /// Without an IOMMU there are none, and every alias is the page's physical address.
    pub fn map_aliases(&mut self, count: usize) -> Result<Range<u64>, Error> {
        let is_on_one_page = self.options.buffer_size <= self.options.pages().bytes();
        let region = self.buffers.region().filter(|_| is_on_one_page && self.aliases.is_none());
        let region = region.ok_or(Error::Misuse(
            "aliases are mapped once, for static buffers that lie on one page".into(),
        ))?;
        let Some(iommu) = self.namespaces[0].controller().state.space.iommu() else {
            return Ok(0..0);
        };
        Ok(self.aliases.insert(Aliases::map(iommu, region, count)?).range())
    }

    /// Has the drive reach a free tag's buffer through this alias, until the buffer is moved.
    pub fn use_alias(&mut self, tag: usize, alias: usize) -> Result<(), IoError> {
        let Some(aliases) = &self.aliases else { return Ok(()) };
        let slot = self.slots[..self.options.depth].get_mut(tag).filter(|slot| slot.is_free());
        let (slot, start) = slot
            .zip(aliases.iova(alias))
            .ok_or(IoError::Invalid("its tag is in flight, or there is no such alias"))?;
        let len = self.options.largest_io;
        self.lists.describe(tag, &mut slot.prps, slot.offset, len, |at| start + at);
        Ok(())
    }
}
