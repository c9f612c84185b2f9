//! The shipped suites and fio's examples, as far as a dry run and fio's parser take them.

use std::fs;
use std::path::{Path, PathBuf};

use nvfio_testkit::{repository, run};

use crate::workspace::Workspace;

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

/// Has fio parse the job of every command that a dry run printed, under that command's arguments.
#[track_caller]
fn fio_parses(here: &Workspace, commands: &str) {
    here.write("commands.sh", commands);
    here.bash(
        r#"rm -rf SCRATCH; mkdir SCRATCH; declare -A files
           fio() { n=$((n + 1)); cat >"SCRATCH/$n.fio"; files[${*%-}]+=" SCRATCH/$n.fio"; }
           . ./commands.sh; ((n)) || exit
           for flags in "${!files[@]}"; do
               command "${FIO:-fio}" --parse-only $flags ${files[$flags]} || exit
           done"#,
    );
}

#[test]
fn fio_parses_every_quick_cell_of_every_suite() {
    let here = Workspace::with_job("");
    let suites = files(&repository().join("fio-jobs"), "toml");
    assert_eq!(suites.len(), 18);
    for suite in suites {
        let name = suite.file_stem().unwrap().to_str().unwrap();
        let dry_run = format!("sweep --suite {name} --vm --dry-run");
        here.nvfio(&dry_run).succeeded().said(&["# Cell 8: "]);
        let quick = here.nvfio(&format!("{dry_run} --quick"));
        assert_eq!(quick.succeeded().stdout.contains("0000.08.00.0"), name == "multi-drive");
        fio_parses(&here, &quick.stdout);
    }
    let jobs = files(&repository().join("fio-jobs"), "fio");
    for path in jobs.iter().filter(|job| job.with_extension("toml").exists()) {
        let job = fs::read_to_string(path).unwrap();
        assert!(!job.contains("ioengine") && !job.contains("dma_"), "{path:?} names an engine");
    }
    assert_eq!(here.bash("ls"), "SCRATCH\ncommands.sh\njob.fio", "a dry run writes nothing");
}

#[test]
fn none_of_fios_examples_keeps_a_target() {
    let here = Workspace::with_job("");
    let examples = files(&here.fio_source().join("examples"), "fio");
    assert!(examples.len() > 50, "{examples:?}");
    let variables = [("FIO_RW", "randread"), ("FIO_IODEPTH", "4"), ("FIO_BS", "4k")];
    let mut commands = String::new();
    for example in examples {
        let mut sweep = here.command("sweep --vm --modes vfio --page-sizes 4k --dry-run");
        let planned = run(sweep.arg(example).envs(variables));
        let unfit = ["not a drive", "no section does I/O", "runs a program", "obey"];
        let is_refused = unfit.iter().any(|words| planned.stderr.contains(words));
        commands += &if is_refused { &planned } else { planned.succeeded() }.stdout;
    }
    assert!(commands.matches("END OF JOB\n").count() > 40);
    for line in commands.lines().filter(|line| line.contains(['/', '\\'])) {
        let is_ours = line == "filename=0000.01.00.0/1"
            || line.contains("=SCRATCH/")
            || line.starts_with("ioengine=external:") && line.ends_with("/libnvfio.so");
        let is_no_path = ["bssplit=", "random_distribution=", "description=", "["]
            .iter()
            .any(|start| line.starts_with(start));
        assert!(is_ours || is_no_path, "{line}");
    }
    fio_parses(&here, &commands);
}

#[test]
fn a_dry_run_gives_the_grid_and_its_time() {
    let here =
        Workspace::with_job("[a] runtime=9 [b] runtime=1m ramp_time=5 [c] stonewall runtime=4");
    let dry_run = here.nvfio("sweep job.fio --vm --iodepths 1,4,32 --dry-run");
    dry_run.succeeded().said(&[
        "#   30  io_uring-poll identity iodepth=32",
        "Cells: 30. Repeats: 5. Time: about 2h 55m.",
        "--readonly",
    ]);
}

#[test]
fn a_write_limit_is_shared_among_a_drives_writers() {
    let here =
        Workspace::with_job("[w] rw=write numjobs=4 time_based runtime=9 [r] time_based runtime=9");
    let dry_run = here.nvfio("sweep job.fio --vm --modes io_uring --write-limit 4m --dry-run");
    let (writer, reader) = dry_run.succeeded().stdout.split_once("[r]").unwrap();
    assert!(writer.contains("\nio_size=1048576\n") && !writer.contains("time_based"), "{writer}");
    assert!(!reader.contains("io_size") && reader.contains("time_based"), "{reader}");
    assert!(!writer.contains("--readonly"), "{writer}");
}

#[test]
fn a_suite_of_ones_own_is_read_or_refused_by_name() {
    let here = Workspace::with_job("[a]");
    let sweep = |text: &str| {
        here.write("own.toml", text);
        here.nvfio("sweep --suite own.toml --vm --dry-run --iodepths 7")
    };
    let whole = "job = 'job.fio'\noptions = '--modes vfio --page-sizes 2m --loads 1x1,2x2'";
    sweep(whole).succeeded().said(&["1  vfio 2m iodepth=7\n# Cells: 1."]);
    sweep(&whole[..30]).failed_with(&["suite own.toml", "line 2"]);
    sweep(&"#".repeat(2 << 20)).failed_with(&["limit of 1 MiB"]);
    sweep(&whole.replace("job.fio", "own.toml")).failed_with(&["own.toml:1", "before any section"]);
    for flag in ["--suite", "--device", "--destroy-data", "--allow"] {
        sweep(&whole.replace("--loads", flag)).failed_with(&["suite own.toml: options", flag]);
    }
    let also = |flags| sweep(&format!("{whole}\nalso = ['{flags}']"));
    also("--page-sizes 4k,2m").succeeded().said(&["2  vfio 4k iodepth=7\n# Cells: 2."]);
    also("--set filename=victim").failed_with(&["also: --set holds for the whole sweep"]);
    here.nvfio("sweep --suite absent --vm").failed_with(&["no suite \"absent\"", "queue-depth"]);
}
