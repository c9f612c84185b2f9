//! The C ABI, engine options and statistics of release 3184f3f. Nothing in this folder is ever
//! changed: each later release must pass it as it is.

use std::process::Command;

use nvfio_testkit::{Fio, engine, repository, run};
use serde_json::{Value, json};

#[test]
fn a_c_program_built_with_its_header_runs() {
    let source = repository().join("engine/tests/release_3184f3f/program.c");
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("program");
    let mut compiler = Command::new("cc");
    compiler.args(["-Wall", "-Wextra", "-Werror", "-o"]).args([&program, &source, &engine()]);
    run(&mut compiler).succeeded();
    run(&mut Command::new(program)).succeeded().said(&["all is well"]);
}

/// Each option in each of its forms, and what the statistics then say.
#[test]
fn every_option_is_taken_and_means_what_it_did() {
    let mut cases = vec![
        ("dma_mode=auto dma_rebind=1".to_owned(), json!({"mode": "sim", "page_size": 4096})),
        ("dma_page_size=auto nvme_queue_size=auto".into(), json!({"queue_size": 256})),
        ("dma_page_size=4k nvme_queue_size=max".into(), json!({"queue_size": 2048})),
        ("dma_page_size=2MiB nvme_queue_size=5".into(), json!({"page_size": 2 << 20})),
        ("dma_page_size=1g nvme_timeout=7sec".into(), json!({"page_size": 1 << 30})),
        ("dma_span=1m dma_stride=64k".into(), json!({"span": 1 << 20, "stride": 65536})),
        ("nvme_shadow_doorbells=off".into(), json!({"shadow_doorbells": false})),
        ("nvme_shadow_doorbells=1 bs=1m size=2m".into(), json!({"ios": 2, "commands": 4})),
        ("sim_iotlb_entries=8 sim_iotlb_miss_cost=2us".into(), json!({"ios": 16})),
        ("sim_fault=media-error:99".into(), json!({"ios": 16})),
        ("dma_policy=strict dma_sidecore=0".into(), json!({"sidecore": 0, "maps": 16})),
        (
            "dma_policy=optimistic dma_span=64k dma_policy_count=2 dma_policy_age=1h".into(),
            json!({"peak_pinned_bytes": 3 * 4096}),
        ),
        (
            "dma_policy=tracked dma_span=64k dma_quota=8k dma_policy_age=1h".into(),
            json!({"peak_pinned_bytes": 8192}),
        ),
    ];
    for order in ["sequential", "random", "zipf:1.2", "hot:64k"] {
        cases.push((format!("dma_span=1m dma_span_order={order}"), json!({"ios": 16})));
    }
    for policy in ["static", "strict", "shared", "deferred", "async", "optimistic", "tracked"] {
        cases.push((format!("dma_policy={policy}"), json!({"policy": policy})));
    }
    let sections: String = cases.iter().map(|case| format!(" [a] stonewall {}", case.0)).collect();
    let lines = Fio::new(&format!("filename=sim size=64k {sections}")).passes().statistics();
    assert_eq!(lines.len(), cases.len());
    for (line, (options, expected)) in lines.iter().zip(cases) {
        let agrees = |(name, value): (&String, &Value)| line[name] == *value;
        assert!(expected.as_object().unwrap().iter().all(agrees), "{options}: {line}");
    }
}

#[test]
fn a_line_of_statistics_has_every_field_that_it_had() {
    let line = Fio::new("[a] filename=sim size=64k").passes().statistics().remove(0);
    let fixed = json!({
        "job": "a", "job_number": 1, "device": "sim", "nsid": 1, "emulated": true,
        "model": "nvfio simulator", "serial": "sim", "firmware": "1", "block_size": 512,
        "mode": "sim", "page_size": 4096, "span": 4096, "stride": 4096, "policy": "static",
        "sidecore": null, "queue_size": 256, "shadow_doorbells": false, "ios": 16, "commands": 16,
        "doorbells": 16, "maps": 1, "unmaps": 1, "reuse_rate": 1, "exposure_max_ns": null,
        "exposure_mean_ns": null, "peak_pinned_bytes": 4096, "pinned_timeline": [[0, 4096]],
    });
    for (name, value) in fixed.as_object().unwrap() {
        assert_eq!(line.get(name), Some(value), "{name}");
    }
    for time in ["map_ns", "unmap_ns", "startup_ns", "reset_ns", "pin_ns"] {
        assert!(line[time].is_u64(), "{time}");
    }
    assert!(line["version"].is_string());
}
