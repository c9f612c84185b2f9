use std::fs;
use std::process::Command;

use nvfio_testkit::{Fio, engine, fio_program, repository, run};

use crate::common::compile_c_program;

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

#[test]
fn a_c_program_uses_the_abi_without_fio() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("without_fio");
    compile_c_program("without_fio.c", &program);
    run(Command::new(&program).args(["sim", "dma_span", "1m"])).succeeded().said(&["all is well"]);
    run(Command::new(&program).args(["sim", "dma_spam", "1m"]))
        .failed_with(&["no option dma_spam"]);
}

#[test]
fn the_shim_and_the_abi_are_clean_under_valgrind() {
    let job = "filename=sim size=256k iodepth=4 verify_state_save=0
               [a] rw=randwrite bssplit=4k/50:16k/50 verify=crc32c dma_span=1m fsync=4
               [b] rw=randrw offset=1m dma_policy=optimistic dma_span=256k
               [c] stonewall rw=read sim_fault=media-error:3 continue_on_error=all";
    // The run lives as long as fio does, and valgrind calls its hash tables "possibly" lost.
    let valgrind = "valgrind --fair-sched=yes --leak-check=full --show-leak-kinds=definite,indirect \
                    --log-file=valgrind.log";
    let valgrind: Vec<_> = valgrind.split(' ').collect();
    let run = Fio::new(job).under(&valgrind).run();
    assert_eq!(run.statistics().len(), 3, "{}", *run);
    // fio has findings of its own, so only those with our code on their stack count.
    let log = run.file("valgrind.log");
    assert!(log.contains("ERROR SUMMARY"), "{log}");
    let ours: Vec<_> = log.split("== \n").filter(|finding| finding.contains("libnvfio")).collect();
    assert!(ours.is_empty(), "{}", ours.join("\n"));
}

#[test]
fn a_plugin_built_for_another_fio_refuses_to_load() {
    let folder = tempfile::tempdir().unwrap();
    let version = run(Command::new(fio_program()).arg("--version")).stdout.trim().to_owned() + "\0";
    let mut plugin = fs::read(engine()).unwrap();
    let at = plugin.windows(version.len()).position(|bytes| bytes == version.as_bytes()).unwrap();
    plugin[at + "fio-".len()] = b'9';
    let path = folder.path().join("libnvfio.so");
    fs::write(&path, plugin).unwrap();
    let job = Fio::with_engine(path.to_str().unwrap(), "filename=sim [a] size=1m");
    job.run().failed_with(&["built for fio-9", "scripts/build"]);
}
