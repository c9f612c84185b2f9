//! Where a job's buffers lie in its memory.

use nvfio_driver::units::Size;
use nvfio_driver::{PageSize, Policy};

use crate::options::{EngineOptions, SpanOrder};

/// A job's buffers, at equal distances. Sizes are in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BufferLayout {
    /// The first buffer's offset.
    pub shift: usize,
    /// From one buffer to the next.
    pub stride: usize,
    /// The buffers that are used: fewer than the span holds, with a hot set.
    pub buffers: usize,
    /// The memory from the first buffer on.
    pub span: usize,
}

impl BufferLayout {
    /// For `depth` I/Os of up to `largest_io` bytes. The error names the option at fault.
    pub fn new(
        options: &EngineOptions,
        depth: usize,
        largest_io: usize,
        shift: usize,
    ) -> Result<Self, String> {
        if depth == 0 {
            return Err("iodepth=0: it must be at least 1".into());
        }
        if !shift.is_multiple_of(4) {
            return Err(format!("iomem_align={shift}: NVMe needs a multiple of 4.\nUse one"));
        }
        let stride = stride(options, largest_io, shift)?;
        let needed = depth.checked_mul(stride).ok_or("the buffers would not fit in memory")?;
        let at_least_needed = |option: &str, bytes: usize| match bytes / stride {
            buffers if buffers >= depth => Ok(buffers),
            _ => Err(format!(
                "{option}{} is less than the {} that iodepth={depth} needs with buffers {} apart.\n\
                 Raise it, or lower the depth",
                show(bytes),
                show(needed),
                show(stride)
            )),
        };
        let span = options.span.unwrap_or(needed);
        let in_span = at_least_needed("dma_span=", span)?;
        let buffers = match options.order {
            SpanOrder::Hot(hot) if hot > span => {
                let (hot, span) = (show(hot), show(span));
                return Err(format!(
                    "the hot set of {hot} is larger than the span of {span}.\nRaise dma_span"
                ));
            }
            SpanOrder::Hot(hot) => at_least_needed("dma_span_order=hot:", hot)?,
            _ => in_span,
        };
        Ok(Self { shift, stride, buffers, span })
    }

    /// Where a buffer starts.
    #[inline]
    pub fn offset(&self, buffer: usize) -> usize {
        self.shift + buffer * self.stride
    }

    /// All that must be allocated.
    pub fn memory(&self) -> usize {
        self.shift.saturating_add(self.span)
    }

    /// A power of two that divides every buffer's offset.
    pub fn alignment(&self) -> usize {
        1 << (self.shift | self.stride).trailing_zeros()
    }
}

fn stride(options: &EngineOptions, largest_io: usize, shift: usize) -> Result<usize, String> {
    // Protection is by page, so under a policy no two buffers share one.
    let (unit, overhang) = match options.protection.policy {
        Policy::Static => (4, 0),
        _ => (PageSize::base().bytes(), shift % PageSize::base().bytes()),
    };
    let least = (largest_io.max(1) + overhang).next_multiple_of(unit);
    match options.stride {
        None => Ok(least),
        Some(stride) if stride >= least && stride.is_multiple_of(unit) => Ok(stride),
        Some(stride) => Err(format!(
            "dma_stride={} does not keep the buffers apart.\nUse a multiple of {} that is at least {}",
            show(stride),
            show(unit),
            show(least)
        )),
    }
}

fn show(bytes: usize) -> Size {
    Size(bytes as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(
        given: &[(&str, &str)],
        largest_io: usize,
        buffer_shift: usize,
    ) -> Result<BufferLayout, String> {
        let mut options = EngineOptions::default();
        given.iter().for_each(|(name, value)| options.set(name, value).unwrap());
        BufferLayout::new(&options, 4, largest_io, buffer_shift)
    }

    #[test]
    fn a_policy_gives_each_buffer_its_own_pages() {
        assert_eq!(layout(&[], 512, 0).unwrap().stride, 512);
        assert_eq!(layout(&[("dma_policy", "strict")], 512, 0).unwrap().stride, 4096);
        assert_eq!(layout(&[("dma_policy", "strict")], 4096, 8).unwrap().stride, 8192);
        assert!(layout(&[("dma_policy", "strict"), ("dma_stride", "6k")], 512, 0).is_err());
    }

    #[test]
    fn a_hot_set_limits_the_buffers_and_not_the_span() {
        let hot = layout(&[("dma_span", "1g"), ("dma_span_order", "hot:4m")], 4096, 0).unwrap();
        assert_eq!((hot.buffers, hot.memory()), (1024, 1 << 30));
    }

    #[test]
    fn a_span_below_the_depth_is_refused_with_the_numbers() {
        assert!(
            layout(&[("dma_span", "8k")], 4096, 0).unwrap_err().contains("8k is less than the 16k")
        );
    }
}
