//! The guest, binding, diagnosis, installation and the scripts, each driven as a user would.

mod vm;
