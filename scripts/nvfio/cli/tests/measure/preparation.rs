//! `nvfio sweep --prepare`, on a drive with two namespaces.

use nvfio_testkit::{in_guest, shell};

use crate::meaning::sweep_in;
use crate::workspace::Workspace;

const UNWRITTEN: &str = "may never have been written";

const BLANK: &str = "(blank reads)";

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
                "[p]\nfilename=/dev/nvme0n2\nrw=write\nsize=1m\nbuffer_pattern=0x5a",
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
            prepared("purge", "purged").succeeded().said(&["Format NVM with", UNWRITTEN, BLANK]);
            assert_eq!(here.summary("purged", "blank_read_share"), ["1.00"]);
            assert_eq!([1, 2].map(bytes_set), [0, 2 << 20]);
            let own = prepared("own.fio", "own");
            own.succeeded().said(&["wrote 1 MiB"]);
            assert!(![UNWRITTEN, BLANK].iter().any(|words| own.stdout.contains(words)), "{own}");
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

#[test]
fn zones_and_extended_blocks_are_prepared_in_their_own_terms() {
    let zoned = "--drive=size=8m,zone-size=1m,zone-capacity=768k,max-open=2,max-active=2";
    let extended = "--drive=size=4m,metadata=16,extended,pi=1";
    in_guest(&[zoned, extended, "--hugepages-1g=0", "--memory=1g"], || {
        let full_zones = || shell("/usr/sbin/blkzone report /dev/nvme0n1 | grep -c '(fu)' || true");
        let sweep = "sweep job.fio --page-sizes 4k --repeat 1 --destroy-data --require-all";
        let here = Workspace::with_job("[a] zonemode=zbd rw=randread io_size=256k");
        for (mode, preparation) in [("vfio", "--precondition"), ("io_uring", "--prepare fill")] {
            // One zone is partly written.
            shell(
                "/usr/sbin/blkzone reset /dev/nvme0n1
                   dd if=/dev/zero of=/dev/nvme0n1 bs=4k count=3 seek=256 oflag=direct status=none",
            );
            here.nvfio(&format!(
                "{sweep} --device 01:00.0 --modes {mode} {preparation} --out {mode}"
            ))
            .succeeded();
            assert_eq!(full_zones(), "8", "{mode}");
        }
        assert!(here.read("vfio/summary.md").contains("blocks of 512 B, 1m zones"));
        let here =
            Workspace::with_job("[a] zonemode=zbd rw=write io_size=768k bs=64k zone_append=1");
        here.nvfio(&format!("{sweep} --device 01:00.0 --modes vfio --precondition --out out"))
            .succeeded();
        assert_eq!(full_zones(), "1");

        // Blocks that were never written would pass any check of their tags.
        let here = Workspace::with_job("[a] rw=read bs=4224 offset=3m size=4224 pi_chk=APPTAG");
        let sweep = format!("{sweep} --device 02:00.0 --modes vfio");
        here.nvfio(&format!("{sweep} --prepare fill --out filled")).succeeded();
        here.nvfio(&format!("{sweep} --set apptag=1 --out other"))
            .failed_with(&["wrong application tag"]);
    });
}

#[test]
fn blocks_count_as_written_by_their_ranges() {
    let (fill, start) = ("[p] rw=write bs=1m size=8m", "[a] rw=randread size=8m");
    for (stage, job, is_written) in [
        (fill, start, true),
        ("[p] rw=randwrite bs=1m size=4m numjobs=2 offset_increment=4m", start, true),
        (fill, "[a] rw=randread size=8m offset=1m", false),
        ("[p] rw=write bs=1m size=1m loops=1024", start, false),
        ("[p] rw=randwrite bs=1m io_size=1g size=8m norandommap", start, false),
        ("[p] rw=write:1m bs=1m size=8m", start, false),
        ("[p] rw=write bs=1m size=8m io_size=4m", start, false),
        ("[p] rw=write bs=1m write_mode=zeroes deac=1", start, false),
        ("[p] rw=write bs=1m write_mode=verify", start, false),
        (
            "[global] filename=/dev/x bs=1m [p] rw=write size=8m [t] stonewall rw=trim size=1m",
            start,
            false,
        ),
        (fill, "[global] filename=/dev/x [a] size=8m [t] stonewall rw=trim size=1m", false),
        (fill, "[global] filename=/dev/x [a] size=4m [t] rw=trim offset=4m size=1m", true),
        (
            fill,
            "[global] filename=/dev/x offset=512m [w] rw=write size=1m [a] stonewall size=2m",
            false,
        ),
        (
            fill,
            "[global] filename=/dev/x offset=512m [w] rw=write size=2m [a] stonewall size=2m",
            true,
        ),
    ] {
        let here = Workspace::with_job(job);
        here.write("own.fio", &stage.replace(' ', "\n"));
        let finished = sweep_in(&here, "--prepare own.fio");
        let said = finished.succeeded().stdout.contains(UNWRITTEN);
        assert_eq!(!said, is_written, "{stage}; {job}: {finished}");
    }
}

#[test]
fn a_study_of_blank_blocks_says_so_to_programs() {
    let here = Workspace::with_job("");
    here.nvfio("study --device sim --time 5s --out out").succeeded().said(&[BLANK]);
    assert_eq!(here.json("out/answer.json")["blank_reads"], true);
    here.nvfio("trend out --out history").succeeded().said(&["Blank reads: in out,"]);
}
