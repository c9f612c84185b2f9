//! The guest, binding, diagnosis, installation and the scripts, each driven as a user would.

mod bind;
mod doctor;
mod imports;
mod install;
mod manual;
mod names;
mod scripts;
mod support;
mod usage;
mod vm;
