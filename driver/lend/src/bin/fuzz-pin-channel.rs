//! Feeds the host's side whatever libFuzzer makes up. `scripts/fuzz` runs it.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    nvfio_lend::model::feed(bytes);
});
