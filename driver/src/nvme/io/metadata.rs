//! Where the tags' metadata buffers lie: behind the data's, on the same pages and under the same policy.

use super::QueueOptions;
use crate::dma::policy::{BufferUsage, PoolLayout};
use crate::dma::{Access, AddressMap, PageSize, Policy};
use crate::nvme::{Error, Namespace};
use crate::setting::METADATA_SIZE;

/// Each tag has one buffer for each direction, so that a write never sends what a read has brought.
#[derive(Debug, Clone, Copy)]
pub(super) struct MetadataArea {
    pub(super) start: usize,
    pub(super) end: usize,
    /// A power of two, so that no buffer crosses from one run of memory into the next.
    stride: usize,
    depth: usize,
    /// From a tag's buffer for writes to that for reads.
    lane: usize,
}

impl QueueOptions {
    /// The bytes of memory for the buffers and any pools, if each I/O also has `metadata_size` in a
    /// buffer of its own.
    pub fn memory_with(&self, metadata_size: usize) -> usize {
        let area = (metadata_size > 0).then(|| MetadataArea::for_size(metadata_size, self));
        let pools =
            if self.protection.policy == Policy::Copy { self.pools(area).bytes() } else { 0 };
        area.map_or(self.buffer_size, |area| area.end).saturating_add(pools)
    }

    pub(super) fn pools(&self, metadata: Option<MetadataArea>) -> PoolLayout {
        let usage = self.usage_of_slots();
        PoolLayout::new(&metadata.map_or(usage, |area| area.extend(usage)), self.pages())
    }

    /// The bytes of each I/O's buffer for `namespace`'s metadata; 0 if it needs none.
    pub(super) fn metadata_size_on(&self, namespace: &Namespace) -> Result<usize, Error> {
        let (format, by_drive) = (namespace.format(), self.pi.by_drive);
        let each = format.separate_metadata_size(by_drive);
        let needed = (self.largest_io / format.data_size).saturating_mul(each);
        let size = self.metadata_size.filter(|_| needed > 0).unwrap_or(needed);
        if size < needed {
            return Err(namespace.unfit(format!(
                "an I/O of {} bytes has {needed} bytes of metadata, and {METADATA_SIZE} is {size}.\n\
                 Raise it, or leave it out",
                self.largest_io
            )));
        }
        if size > AddressMap::RUN {
            return Err(namespace.unfit(format!(
                "an I/O's metadata would take {size} bytes, and can have 2 MiB at most.\n\
                 Use smaller I/Os, or a smaller {METADATA_SIZE}"
            )));
        }
        Ok(size)
    }
}

impl MetadataArea {
    /// `None` if no namespace needs one.
    pub(super) fn new(
        namespaces: &[Namespace],
        options: &QueueOptions,
    ) -> Result<Option<Self>, Error> {
        let mut size = 0;
        for namespace in namespaces {
            size = size.max(options.metadata_size_on(namespace)?);
        }
        Ok((size > 0).then(|| Self::for_size(size, options)))
    }

    fn for_size(size: usize, options: &QueueOptions) -> Self {
        // Protection is by page, so under a policy no two buffers share one.
        let is_static = options.protection.policy == Policy::Static;
        let least = if is_static { 4 } else { PageSize::base().bytes() };
        let (stride, depth) = (size.max(least).next_power_of_two(), options.depth);
        let lane = if options.access == Access::Both { depth * stride } else { 0 };
        let start = options.buffer_size.next_multiple_of(stride);
        Self { start, end: start + lane + depth * stride, stride, depth, lane }
    }

    #[inline(always)]
    pub(super) fn offset(&self, tag: usize, access: Access) -> usize {
        self.start + tag * self.stride + if access == Access::DeviceWrites { self.lane } else { 0 }
    }

    /// The tag under which a policy knows this tag's metadata.
    #[inline(always)]
    pub(super) fn holder(&self, tag: usize) -> usize {
        self.depth + tag
    }

    /// What a policy must be ready for, beside the data's `usage`.
    pub(super) fn extend(&self, usage: BufferUsage) -> BufferUsage {
        let page = usage.page_size.bytes();
        BufferUsage {
            pages: self.end.div_ceil(page),
            depth: 2 * usage.depth,
            pages_per_io: usage.pages_per_io.max(self.stride.div_ceil(page)),
            ..usage
        }
    }
}
