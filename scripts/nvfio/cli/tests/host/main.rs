//! The guest, binding, diagnosis, installation and the scripts, each driven as a user would.

mod bind;
mod docs;
mod doctor;
mod imports;
mod install;
mod scripts;
mod support;
mod usage;
mod vm;
