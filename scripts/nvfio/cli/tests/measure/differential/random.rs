//! Job files that are drawn by chance, and that fio runs without an error.

use fastrand::Rng;

use super::Case;
use super::plain::DEVICE;

/// Each axis and shortening flag, and what it comes to under plain fio. No job lasts a minute.
const FLAGS: [(&str, &str); 13] = [
    ("", ""),
    ("--runtime 1m", ""),
    ("--quick --runtime 1m", ""),
    ("--write-limit 1g", ""),
    ("--iodepths 16", ""),
    ("--spans 8m", ""),
    ("--pages 64", ""),
    ("--policies strict", ""),
    ("--page-sizes 2m", ""),
    ("--layout stripe", ""),
    ("--loads 4x2", "numjobs=2"),
    ("--numjobs 2", "numjobs=2"),
    ("--set loops=3", "loops=3"),
];

pub(super) fn case(seed: u64) -> Case {
    let random = Rng::with_seed(seed);
    let mut draw = Draw { random, lines: vec!["[global]".into()], refusable: None };
    let (mut flags, mut overrides) = FLAGS[usize::try_from(seed).unwrap() % FLAGS.len()];
    draw.maybe(0.3, "randseed=1 randseed=99");
    match draw.random.u8(..8) {
        0 => draw.whole_device(),
        1 => {
            draw.trimming();
            (flags, overrides) = (["--quick", "--runtime 500ms"][draw.random.usize(..2)], "");
        }
        2 => {
            draw.one_of("[a]+size=1m+verify=md5+rw=randwrite [a]+size=768k+rw=randrw+numjobs=2");
            draw.one_of("[b]+size=512k+offset=1m+rw=write [b]+filesize=256k+nrfiles=2");
            (flags, overrides) = ("--bs 32k", "bs=32k");
        }
        _ => (0..draw.random.usize(1..=3)).for_each(|number| draw.section(number)),
    }
    let job = draw.lines.join("\n") + "\n";
    let shares_a_verified_range = overrides.contains("numjobs") && job.contains(DEVICE);
    // 64 pages cannot hold one of its blocks.
    let outgrows_its_span = flags == "--pages 64" && job.contains(DEVICE);
    let refusable = draw
        .refusable
        .or(shares_a_verified_range.then_some("would overwrite"))
        .or(outgrows_its_span.then_some("dma_span=256k is less than the 1m"));
    Case { job, flags, overrides, refusable }
}

struct Draw {
    random: Rng,
    lines: Vec<String>,
    refusable: Option<&'static str>,
}

impl Draw {
    /// One of the `choices`. A `+` joins options that go together.
    fn one_of(&mut self, choices: &str) -> String {
        let choice = self.random.choice(choices.split(' ').collect::<Vec<_>>()).unwrap();
        self.lines.push(choice.replace('+', "\n"));
        choice.to_owned()
    }

    fn maybe(&mut self, chance: f64, choices: &str) {
        if self.random.f64() < chance {
            self.one_of(choices);
        }
    }

    fn section(&mut self, number: usize) {
        self.lines.push(format!("[job{number}]"));
        self.maybe(0.3, "stonewall");
        self.maybe(0.6, "iodepth=2 iodepth=8");
        self.maybe(0.15, "startdelay=200ms startdelay=100ms-300ms");
        match self.random.u8(..9) {
            0 | 1 => self.verifying(number),
            2 | 3 => self.sharing(),
            4 => {
                self.one_of("rw=randread+size=1m+nrfiles=8");
                self.one_of("file_service_type=zipf:1.5 file_service_type=pareto:0.9");
                self.refusable = Some("file_service_type");
            }
            _ => self.plain(),
        }
    }

    /// Shares of a device, which the sections would spoil for each other if they met.
    fn whole_device(&mut self) {
        self.one_of("ioengine=spdk_bdev ioengine=libblkio");
        self.one_of(&format!("filename={DEVICE}+rw=write+bs=1m+verify=crc32c"));
        self.one_of("[low]+size=1% [low]+size=2m [low]+size=1%+offset=50%");
        self.one_of("[high]+offset=99% [high]+offset=75%+size=1% [high]+offset=1020m");
    }

    /// The trim outlasts a short runtime, and the last section fails unless it has ended.
    fn trimming(&mut self) {
        self.one_of("filename=one+size=1m+bs=64k");
        self.one_of("[fill]+rw=write+buffer_pattern=0x5a");
        self.one_of("[discard]+stonewall [discard]+wait_for=fill");
        self.one_of("rw=trim+rate_iops=20");
        self.one_of("[zeroes]+stonewall+rw=read+verify=pattern+verify_pattern=0");
    }

    /// It checks its own files, which only works if no other job gets their range.
    fn verifying(&mut self, number: usize) {
        let shape = self.one_of("size=256k size=1m+bs=16k size=768k+numjobs=3 size=512k+nrfiles=4");
        let method = self.one_of("verify=crc32c verify=md5 verify=sha1");
        self.one_of("rw=write rw=randwrite");
        if self.random.bool() {
            self.maybe(0.5, "verify_backlog=16 loops=2 offset=128k");
        } else {
            let file = format!("filename_format=data{number}.$jobnum.$filenum");
            self.one_of(&format!("do_verify=0+{file}"));
            self.one_of(&format!(
                "[check{number}]+wait_for=job{number}+rw=read+{file}+{method}+{shape}"
            ));
        }
    }

    fn sharing(&mut self) {
        self.one_of("filename=one filename=two");
        self.one_of("rw=read rw=randread rw=write rw=randrw");
        self.one_of("size=512k size=1m+offset=256k size=256k+numjobs=3+offset_increment=256k");
        self.maybe(0.5, "bs=8k bs=64k bs=512");
    }

    /// Where a file's end would cut a pattern short, a range within a drive has no such end. So skips
    /// go with one file and one size, and drawn sizes with one file.
    fn plain(&mut self) {
        let pattern = self.one_of(
            "rw=read rw=write rw=randread rw=randwrite rw=rw rw=randrw+rwmixread=70 rw=write:4k",
        );
        self.maybe(0.6, "bs=512 bs=12k bs=64k bsrange=8k-8k");
        if pattern.contains(':') || self.random.u8(..4) > 0 {
            self.one_of("size=1m size=1000k size=0x80000 size=1m+offset=2m filesize=512k filesize=1m+size=256k");
            if pattern.contains("randrw") {
                self.maybe(0.4, "bsrange=4k-32k bssplit=4k/70:32k/30");
            } else if !pattern.contains(':') {
                self.maybe(0.4, "bs=4k,16k bsrange=4k-32k bssplit=4k/70:32k/30");
            }
        } else {
            self.one_of("size=1m+nrfiles=4 filesize=256k+nrfiles=3");
        }
        self.maybe(0.3, "numjobs=2 numjobs=3");
        self.maybe(0.3, "io_size=384k io_size=2m number_ios=50 loops=2 norandommap");
    }
}
