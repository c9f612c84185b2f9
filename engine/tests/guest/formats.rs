//! Metadata and protection information cross between the engine and the kernel's driver.

use nvfio_testkit::{Fio, bind, in_guest, release};

use crate::kernel::{READ, WRITE, address, command, node, through_kernel};

const BY_DRIVE: u32 = 1 << 29;
const CHECK_GUARD: u32 = 1 << 28;
const CHECK_APPLICATION_TAG: u32 = 1 << 27;
const CHECK_REFERENCE_TAG: u32 = 1 << 26;

/// How the engine reaches the drive, and who makes the tuples. Each has a mebibyte to itself.
const WAYS: [&str; 5] = [
    "dma_mode=phys dma_page_size=2m pi_act=0",
    "dma_mode=phys dma_page_size=1g",
    "dma_mode=vfio dma_page_size=4k dma_policy=strict pi_act=0 iomem_align=516",
    "dma_mode=vfio dma_page_size=2m enable_sgl=1",
    "dma_mode=iommufd dma_page_size=4k dma_policy=tracked",
];

fn drives(formats: &[&str]) -> Vec<String> {
    formats.iter().map(|format| format!("--drive=size=16m,mdts=3,{format}")).collect()
}

fn with_drives(formats: &[&str], body: impl FnOnce()) {
    in_guest(&drives(formats).iter().map(String::as_str).collect::<Vec<_>>(), body);
}

/// The kernel checks every guard and reference tag that it reads, and so does the drive.
#[test]
fn the_block_layer_and_the_engine_read_what_the_other_wrote() {
    const FORMATS: [(&str, &str); 5] = [
        ("metadata=8,pi=1", "pi_chk=GUARD|REFTAG|APPTAG"),
        ("block-size=4k,metadata=16,pi=2,guard=64", "pi_chk=GUARD,REFTAG"),
        ("block-size=4k,metadata=64,pi=1", "pi_chk=REFTAG,GUARD"),
        ("metadata=16,pi=3,pi-first", "pi_chk=GUARD"),
        ("metadata=16", ""),
    ];
    const HALF: usize = WAYS.len() << 20;
    with_drives(&FORMATS.map(|format| format.0), || {
        let common = "verify=crc32c verify_interval=4k";
        let on_each = |options: &str| {
            let sections =
                (1..).zip(FORMATS).map(|(drive, _)| format!("[a] filename={}", node(drive)));
            through_kernel(&format!(
                "{common} bs=64k size={HALF} {options} {}",
                sections.collect::<Vec<_>>().join(" ")
            ))
        };
        on_each("rw=write do_verify=0");
        (1..).zip(FORMATS).for_each(|(drive, _)| bind(drive, "phys"));

        let mut job =
            format!("{common} verify_state_save=0 dma_rebind=1 iodepth=4 size=1m apptag=0");
        for (index, way) in WAYS.into_iter().enumerate() {
            let mut barrier = "stonewall";
            for (drive, (_, checks)) in (1..).zip(FORMATS) {
                let (filename, offset) = (address(drive), index << 20);
                // The writes are a plain job's, but for the way. Those of 128k are split.
                job += &format!(
                    " [r] {barrier} {way} filename={filename} rw=read bs=128k offset={offset} {checks}
                      [w] {way} filename={filename} rw=write bs={} offset={} do_verify=0",
                    ["128k", "4k"][index % 2],
                    HALF + offset,
                );
                barrier = "";
            }
        }
        let statistics = Fio::new(&job).passes().statistics();
        assert_eq!(statistics.len(), 2 * WAYS.len() * FORMATS.len());
        let strict = |drive: &str| {
            let is_it = |line: &&serde_json::Value| {
                line["policy"] == "strict" && line["job"] == "w" && line["device"] == drive
            };
            statistics.iter().find(is_it).unwrap()
        };
        let wide = strict("0000:02:00.0");
        assert_eq!(wide["format"], "4096+16 B separate, PI type 2, 64-bit guard");
        assert_eq!(wide["features"], serde_json::json!(["pi_act=0"]));
        // Each of the eight writes has its data and its metadata mapped, and takes four commands.
        assert!(wide["maps"] == 16 && wide["commands"] == 32, "{wide}");

        (1..).zip(FORMATS).for_each(|(drive, _)| release(drive));
        on_each(&format!("rw=read offset={HALF}"));
    });
}

/// The block layer takes few of these formats, so the kernel's side is commands through its driver.
#[test]
fn extended_blocks_cross_too_and_a_wrong_field_is_named_with_its_block() {
    // With each, a block's bytes under `pi_act=0` and under `pi_act=1`, and where its tuple starts.
    const FORMATS: [(&str, [usize; 2], usize); 3] = [
        ("extended,metadata=8,pi=1", [520, 512], 512),
        ("extended,metadata=16,pi=2,pi-first", [528, 528], 512),
        ("extended,metadata=64,pi=1,guard=64", [576, 576], 560),
    ];
    const CHECKS: u32 = CHECK_GUARD | CHECK_APPLICATION_TAG | CHECK_REFERENCE_TAG;
    const TAGS: u32 = 0xffff_beef;
    const BLOCKS: u32 = 200;
    const OPTIONS: &str =
        "dma_rebind=1 apptag=0xbeef pi_chk=GUARD,REFTAG,APPTAG buffer_pattern=0x6e7666696f2e3432";
    let block = |drive, opcode, number: u32, control, bytes: &mut [u8]| {
        command(drive, opcode, [number, 0, control, 0, number, TAGS], bytes, &mut [])
    };
    with_drives(&FORMATS.map(|format| format.0), || {
        let mut job = String::new();
        for (drive, (_, sizes, _)) in (1..).zip(FORMATS) {
            for number in 0..4 {
                assert_eq!(block(drive, WRITE, number, BY_DRIVE, &mut vec![7; sizes[1]]), 0);
            }
            bind(drive, "phys");
            for (first, way) in (1..).map(|index| index * BLOCKS as usize).zip(WAYS) {
                let size = sizes[usize::from(!way.contains("pi_act=0"))];
                job += &format!(
                    " [r] stonewall {way} filename={0} rw=read bs={1} size={1}
                      [w] {way} filename={0} rw=write bs={2} size={2} offset={3}",
                    address(drive),
                    4 * size,
                    BLOCKS as usize * size,
                    first * size,
                );
            }
        }
        Fio::new(&format!("{OPTIONS} {job}")).passes();
        let plain = Fio::new(&format!("[a] filename={} bs=4k", address(2))).run();
        plain.failed_with(&["extended blocks of 512 bytes and 16 of metadata", "such as 4224"]);

        for (drive, (_, [size, _], tuple)) in (1..).zip(FORMATS) {
            release(drive);
            let mut bytes = vec![0; 50 * size];
            for first in (BLOCKS..6 * BLOCKS).step_by(50) {
                assert_eq!(
                    block(drive, READ, first, CHECKS | 49, &mut bytes),
                    0,
                    "{drive}: {first}"
                );
                assert!(bytes.chunks(size).all(|block| block[..512] == b"nvfio.42".repeat(64)));
            }
            // One bit each of a block's data, of the next one's application tag, and of a reference tag.
            let tag = tuple + if size == 576 { 8 } else { 2 };
            let end = tuple + if size == 576 { 16 } else { 8 };
            for (number, byte, status) in
                [(211, 300, 0x282), (222, tag, 0x283), (233, end - 1, 0x284)]
            {
                let bytes = &mut bytes[..size];
                assert_eq!(block(drive, READ, number, 0, bytes), 0);
                bytes[byte] ^= 1;
                assert_eq!(block(drive, WRITE, number, 0, bytes), 0);
                assert_eq!(block(drive, READ, number, CHECKS, bytes), status);
            }
            bind(drive, "vfio");
        }

        let sections = (1..).zip(FORMATS).map(|(drive, (_, sizes, _))| {
            let by_drive = drive as usize % 2;
            let (filename, size) = (address(drive), sizes[by_drive]);
            let (bs, offset) = (10 * size, BLOCKS as usize * size);
            format!("[d{drive}] filename={filename} pi_act={by_drive} bs={bs} offset={offset} size={offset}")
        });
        let sections = sections.collect::<Vec<_>>().join(" ");
        let run = Fio::new(&format!("{OPTIONS} continue_on_error=read {sections}")).run();
        for (drive, job) in (1..).zip(run.jobs()) {
            assert_eq!(job["total_err"], 3, "{}", *run);
            let failed = format!("d{drive}: an I/O failed: block");
            run.said(&[
                &format!("{failed} 211 has a wrong guard"),
                &format!("{failed} 222 has a wrong application tag"),
                &format!("{failed} 233 has a wrong reference tag: 0xe8, where 0xe9 is due"),
            ]);
        }
        assert_eq!(run.jobs().len(), FORMATS.len());
    });
}
