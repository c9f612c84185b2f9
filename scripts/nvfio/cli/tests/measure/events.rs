//! What the kernel's tracepoints count of each cell, and what mapping costs.

use nvfio_testkit::{eventually, fio_program, in_guest, run, shell};

use crate::workspace::{Workspace, number};

const GUEST: &[&str] = &["--drive=null", "--hugepages-2m=0", "--hugepages-1g=0", "--memory=1g"];

#[test]
fn the_tracepoints_show_what_each_domain_and_policy_does_for_an_io() {
    in_guest(GUEST, || {
        let here =
            Workspace::with_job("[a] rw=randread iodepth=8 size=64m number_ios=600 norandommap");
        let sweep = "sweep job.fio --device 01:00.0 --repeat 1 --page-sizes 4k";
        let grid =
            "--modes io_uring,vfio,iommufd --domains identity,strict,lazy --policies strict,copy";
        let ran = here.nvfio(&format!("{sweep} {grid} --out out"));
        ran.succeeded().said(&["An I/O with io_uring strict domain took 1.0"]);
        assert_eq!(ran.stderr.matches("Not counted: IOTLB misses").count(), 1);
        let rows = here.rows("out/summary.csv");
        assert_eq!(rows.len(), 7);
        for row in &rows {
            let columns = [
                "traced_maps_per_io",
                "traced_unmaps_per_io",
                "invalidations_per_io",
                "map_calls_per_io",
            ];
            let [maps, unmaps, invalidations, calls] = columns.map(|column| number(row, column));
            let (one, none) = (0.95..1.25, 0.0..0.25);
            let (each, flushes) = match (&*row["domain"], &*row["policy"]) {
                ("identity", _) => (0.0..0.001, 0.0..0.001),
                ("lazy", _) => (one, 0.001..0.5),
                (_, "copy") => (none.clone(), none),
                _ => (one.clone(), one),
            };
            let is_right = [maps, unmaps, calls / 2.0].iter().all(|count| each.contains(count));
            assert!(
                is_right
                    && flushes.contains(&invalidations)
                    && number(row, "bounces_per_io") == 0.0,
                "{row:?}"
            );
        }

        // A fio that does no DMA at all, under the label of a strict domain.
        let plant = format!(
            r#"for job; do :; done; [ ! -f "$job" ] ||
            sed -i '/^fixedbufs/d; /^registerfiles/d; $a ioengine=null' "$job"; exec '{}' "$@""#,
            fio_program().display()
        );
        let mut planted =
            here.command(&format!("{sweep} --modes io_uring --domains strict --out planted"));
        run(planted.env("FIO", here.script("fio", &plant)))
            .failed_with(&["contradicts the strict domain"]);

        shell("umount /sys/kernel/tracing");
        here.nvfio(&format!("{sweep} --modes io_uring --out blind"))
            .succeeded()
            .said(&["Not counted: the kernel's map calls"]);
        assert_eq!(here.summary("blind", "mode map_calls_per_io"), ["io_uring"]);
    });
}

#[test]
fn a_study_times_the_calls_of_both_apis_on_each_kind_of_memory() {
    in_guest(&[GUEST, &["--drive=null", "--cpus", "2"]].concat(), || {
        let here = Workspace::with_job("[a] rw=randread rate_iops=2000");
        let mut study = here
            .command("study job.fio --device 01:00.0,02:00.0 --max-span 16m --time 200s --out out")
            .spawn()
            .unwrap();
        eventually(|| {
            let run = here.json_so_far("out/run.json")?;
            std::thread::sleep(std::time::Duration::from_secs(1));
            (run["study"]["mappings"].as_array()?.len() == 22).then_some(())
        });
        shell(&format!("kill -INT {}", study.id()));
        study.wait().unwrap();
        let answer = here.json("out/answer.json");
        for entry in answer["mapping"].as_array().unwrap() {
            let parts =
                ["map_ns_per_call", "map_ns_per_gib", "unmap_ns_per_call", "unmap_ns_per_gib"];
            let is_timed = parts.iter().all(|part| entry[part].is_number());
            assert!(
                if entry["by_file"] == true {
                    entry["problem"].to_string().contains("6.13")
                } else {
                    is_timed
                },
                "{entry}"
            );
        }
        assert_eq!(answer["estimates"]["pinning"].as_array().unwrap().len(), 3);
        assert!(here.read("out/summary.md").contains("Pinning a guest of 64"));
    });
}
