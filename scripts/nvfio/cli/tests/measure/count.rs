//! `--count`, and the gate that `nvfio compare` makes of it.

use nvfio_testkit::engine;

use crate::workspace::{Workspace, number};

#[test]
fn two_runs_of_a_build_pass_and_fifty_more_instructions_fail() {
    let here = Workspace::with_job("[a] rw=randread iodepth=32 norandommap gtod_reduce=1");
    here.write("slower.c", include_str!("slower_engine.c"));
    let (source, engine) = (here.fio_source(), engine());
    let (source, engine) = (source.display(), engine.display());
    here.bash(&format!(
        "cc -O2 -shared -fPIC -D_GNU_SOURCE -I'{source}' -include '{source}/config-host.h' \
         -DENGINE='\"{engine}\"' slower.c -o slower.so"
    ));
    let count = |out: &str, flags: &str| {
        here.nvfio(&format!(
            "sweep job.fio --vm --count --modes iommufd --page-sizes 4k --spans 64m --repeat 1 \
             --set nvme_shadow_doorbells=0 --out {out} {flags}"
        ))
        .succeeded();
        here.rows(&format!("{out}/summary.csv")).remove(0)
    };
    let (base, again) = (count("base", ""), count("again", ""));
    let slower = count("slower", "--engine slower.so");

    let more = |row| number(row, "instructions_per_io") - number(&base, "instructions_per_io");
    assert!(more(&again).abs() < 20.0, "{base:?}\n{again:?}");
    assert!((30.0..70.0).contains(&more(&slower)), "{base:?}\n{slower:?}");
    assert!((1.0..1.1).contains(&number(&base, "doorbells_per_io")), "{base:?}");
    assert!((0.9..1.3).contains(&number(&base, "iotlb_misses_per_io")), "{base:?}");
    here.nvfio("compare base again").succeeded();
    assert_eq!(here.nvfio("compare base slower").status.code(), Some(1));
}
