//! `nvfio sweep --prepare`, on a drive with two namespaces.

use nvfio_testkit::{in_guest, shell};

use crate::workspace::Workspace;

const UNWRITTEN: &str = "may never have been written";

fn bytes_set(nsid: u32) -> u64 {
    // The kernel numbers its nodes in the order in which it finds the namespaces.
    let node = shell(&format!("grep -lx {nsid} /sys/block/nvme0n*/nsid | cut -d/ -f4"));
    let read = format!("dd if=/dev/{node} bs=1M iflag=direct status=none");
    shell(&format!("{read} | tr -d '\\0' | wc -c")).parse().unwrap()
}

#[test]
fn each_stage_needs_consent_and_reaches_only_the_chosen_namespace() {
    // With a limit on its rate, the drive is steady in a few rounds.
    in_guest(
        &["--drive=size=8m,namespaces=2,iops=1000", "--hugepages-1g=0", "--memory=1g"],
        || {
            let here = Workspace::with_job("[a] rw=randread size=1m");
            here.write(
                "own.fio",
                "[p]\nfilename=/dev/nvme0n2\nrw=write\nsize=1m\nbuffer_pattern=0xff",
            );
            shell(
                "for n in 1 2; do yes | head -c 2M | dd of=/dev/nvme0n$n conv=fsync status=none; done",
            );
            let sweep = "sweep job.fio --device 01:00.0/1 --modes vfio --page-sizes 4k --repeat 1";
            for stage in ["purge", "fill", "steady", "own.fio"] {
                here.nvfio(&format!("{sweep} --prepare {stage}")).failed_with(&["--destroy-data"]);
            }
            here.nvfio(&format!("{sweep} --prepare flil"))
                .failed_with(&["purge, fill, steady or a"]);
            assert_eq!([1, 2].map(bytes_set), [2 << 20; 2]);

            let prepared = |stages: &str, out: &str| {
                here.nvfio(&format!(
                    "{sweep} --destroy-data --prepare {stages} --out {out} --resume"
                ))
            };
            prepared("purge", "purged").succeeded().said(&["Format NVM with", UNWRITTEN]);
            assert_eq!([1, 2].map(bytes_set), [0, 2 << 20]);
            prepared("own.fio", "own").succeeded().said(&["wrote 1 MiB", UNWRITTEN]);
            assert_eq!([1, 2].map(bytes_set), [1 << 20, 2 << 20]);
            prepared("purge", "purged").succeeded();
            assert_eq!(bytes_set(1), 1 << 20, "a stage that is done is not run again");

            let steady = prepared("purge,fill,steady", "steady");
            assert!(!steady.succeeded().said(&["steady state"]).stdout.contains(UNWRITTEN));
            assert!(bytes_set(1) > 7 << 20 && bytes_set(2) == 2 << 20);
            let rounds = &here.json("steady/run.json")["prepared"][2]["rounds"][0];
            assert!((5..=25).contains(&rounds.as_array().unwrap().len()), "{rounds}");
        },
    );
}
