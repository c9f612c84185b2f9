//! Timing map and unmap calls in this process, with the drives set up as for a cell.

mod cases;
mod timing;
