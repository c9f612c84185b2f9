//! What the tests on the host and those in the guest both use.

use std::path::Path;
use std::process::Command;

use nvfio_testkit::{Fio, engine, number, repository, run};

/// Compiles one of the C programs in `tests/` against the header and the plugin.
pub(crate) fn compile_c_program(source: &str, output: &Path) {
    let folder = repository().join("engine");
    let mut compiler = Command::new("cc");
    compiler
        .args(["-O1", "-fno-builtin", "-Wall", "-Wextra", "-Werror", "-I"])
        .arg(folder.join("include"));
    run(compiler.arg(folder.join("tests").join(source)).arg(engine()).arg("-o").arg(output))
        .succeeded();
}

/// Asserts that fio fails with these words, and that no job did any I/O.
#[track_caller]
pub(crate) fn assert_refused(fio: Fio, words: &[&str]) {
    let run = fio.run();
    run.failed_with(words);
    for direction in ["read", "write", "trim"] {
        assert!(run.jobs().iter().all(|job| job[direction]["total_ios"] == 0), "{}", *run);
    }
    println!("refused after {:?}: {}", run.elapsed, words[0]);
}

/// What job files commonly use, on `filename`, with what must come of it.
pub(crate) fn check_standard_features(filename: &str) {
    let run = Fio::new(&format!(
        "filename={filename} size=2m iodepth=8 verify_state_save=0 unlink=1
         [mixed] rw=randwrite bssplit=4k/50:12k/30:256k/20 verify=crc32c loops=2
                 numjobs=2 offset_increment=2m
         [async-verify] rw=randwrite offset=4m verify=md5 verify_async=2 dma_span=1m
                 dma_span_order=zipf:1.1 iomem_align=4
         [fsync] stonewall rw=write offset=6m size=256k fsync=8 end_fsync=1 thread=1
         [durable] rw=write offset=7m size=256k sync=1 verify=crc32c
         [trim] rw=randtrim offset=8m bs=64k
         [rate] stonewall rw=randread rate_iops=200 number_ios=40 write_lat_log=rate
         [batched] stonewall rw=randread iodepth=32 iodepth_batch_submit=16
                 iodepth_batch_complete_min=16 iodepth_batch_complete_max=32
         [even] stonewall rw=randread iodepth=32 iodepth_batch_submit=16
                 iodepth_batch_complete_min=16 iodepth_batch_complete_max=16"
    ))
    .passes();
    let job = |name: &str| run.jobs().iter().find(|job| job["jobname"] == name).unwrap();
    for (name, direction, bytes) in [
        ("mixed", "write", 4 << 20),
        ("mixed", "read", 4 << 20),
        ("async-verify", "read", 2 << 20),
        ("durable", "read", 256 << 10),
        ("trim", "trim", 2 << 20),
    ] {
        assert_eq!(job(name)[direction]["io_bytes"], bytes, "{name} {direction}");
    }
    let statistics = run.statistics();
    let flushes =
        number(&statistics.iter().find(|line| line["job"] == "fsync").unwrap()["ios"]) - 64.0;
    assert!(flushes >= 8.0, "{flushes}");
    assert!(number(&job("rate")["read"]["iops"]) < 220.0);
    for log in ["slat", "clat", "lat"] {
        assert_eq!(run.file(&format!("rate_{log}.7.log")).lines().count(), 40, "{log}");
    }

    // As under io_uring: every I/O has both parts of its latency, and they add up.
    let read = &job("batched")["read"];
    assert!(read["slat_ns"]["N"] == 512 && read["clat_ns"]["N"] == 512);
    let mean = |part: &str| number(&read[part]["mean"]);
    assert!((mean("slat_ns") + mean("clat_ns") - mean("lat_ns")).abs() < 0.01 * mean("lat_ns"));

    // Only with a fixed number to reap are the depths independent of the drive's timing: of 32
    // batches, all but the first fill the queue.
    let even = job("even");
    assert_eq!(even["iodepth_submit"]["16"], 100.0, "{}", even["iodepth_submit"]);
    assert_eq!(even["iodepth_level"]["32"], 100.0 * 31.0 / 32.0, "{}", even["iodepth_level"]);
}
