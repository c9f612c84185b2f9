//! The simulated controller's DMA: following a command's PRPs or SGL, as strictly as any drive.

use zerocopy::IntoBytes;

use super::state::State;
use crate::spec::command::Command;
use crate::spec::sgl::{self, Descriptor};
use crate::spec::{PAGE, Status};

/// Which way data moves.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Towards {
    Host,
    Drive,
}

impl State {
    /// Moves all of `data` to or from the command's buffer.
    pub(super) fn move_data(
        &mut self,
        command: &Command,
        data: &mut [u8],
        towards: Towards,
    ) -> Result<(), Status> {
        let moved = match command.psdt & sgl::IN_USE {
            0 => self.follow_prps(command.dptr, data, towards),
            _ => self.follow_sgl(command.dptr, data, towards),
        };
        moved.ok_or(Status::DATA_TRANSFER_ERROR)
    }

    /// `None` for a bad entry or an IOMMU fault.
    fn follow_prps(
        &mut self,
        [first, mut entry]: [u64; 2],
        data: &mut [u8],
        towards: Towards,
    ) -> Option<()> {
        let (head, rest) = data.split_at_mut(data.len().min(PAGE - (first & 0xfff) as usize));
        self.move_contiguous(first, head, towards)?;
        // A list is aligned to 512 bytes, and ends within its page.
        let (has_list, list_bytes) = (rest.len() > PAGE, 8 * rest.len().div_ceil(PAGE) as u64);
        if has_list && (!entry.is_multiple_of(512) || entry % 4096 + list_bytes > 4096) {
            return None;
        }
        for part in rest.chunks_mut(PAGE) {
            let mut page = entry;
            if has_list {
                self.iommu.read(entry, page.as_mut_bytes())?;
                entry += 8;
            }
            self.move_contiguous(Some(page).filter(|page| page & 0xfff == 0)?, part, towards)?;
        }
        Some(())
    }

    /// The descriptors must add up to the data exactly.
    fn follow_sgl(
        &mut self,
        [address, kind]: Descriptor,
        mut data: &mut [u8],
        towards: Towards,
    ) -> Option<()> {
        let mut descriptors = vec![[address, kind]];
        if let Some(bytes) = kind.checked_sub(sgl::LAST_SEGMENT) {
            let bytes = usize::try_from(bytes).ok().filter(|&bytes| bytes <= PAGE)?;
            descriptors.resize(bytes / size_of::<Descriptor>(), [0; 2]);
            self.iommu.read(address, descriptors.as_mut_bytes())?;
        }
        for [address, len] in descriptors {
            let part = data.split_off_mut(..len.try_into().ok()?)?;
            self.move_contiguous(address, part, towards)?;
        }
        data.is_empty().then_some(())
    }

    pub(super) fn move_contiguous(
        &mut self,
        mut iova: u64,
        mut data: &mut [u8],
        towards: Towards,
    ) -> Option<()> {
        while !data.is_empty() {
            let part = data.split_off_mut(..data.len().min(PAGE - (iova & 0xfff) as usize))?;
            let page = self.iommu.copy(iova, part, towards == Towards::Host)?;
            self.dma.miss_time += self.iotlb.look_up(page);
            self.dma.pages += 1;
            self.dma.bytes += part.len();
            iova += part.len() as u64;
        }
        Some(())
    }
}
