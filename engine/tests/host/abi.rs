use std::fs;

use nvfio_testkit::repository;

#[test]
fn the_committed_header_is_current() {
    let engine = repository().join("engine");
    let config = cbindgen::Config::from_file(engine.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(engine.join("src/lib.rs"));
    let mut fresh = Vec::new();
    builder.generate().unwrap().write(&mut fresh);
    let path = engine.join("include/nvfio.h");
    if std::env::var_os("NVFIO_UPDATE_HEADER").is_some() {
        fs::write(&path, &fresh).unwrap();
    }
    assert!(fs::read(&path).unwrap() == fresh, "the header's second line says how to refresh it");
}
