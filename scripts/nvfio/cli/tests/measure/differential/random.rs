//! Job files that are drawn by chance, and that fio runs without an error.

use fastrand::Rng;

pub(super) fn job(seed: u64) -> String {
    let mut draw = Draw { random: Rng::with_seed(seed), lines: vec!["[global]".into()] };
    draw.maybe(0.3, "randseed=1 randseed=99");
    for number in 0..draw.random.usize(1..=3) {
        draw.lines.push(format!("[job{number}]"));
        draw.maybe(0.3, "stonewall");
        draw.maybe(0.6, "iodepth=2 iodepth=8");
        match draw.random.u8(..4) {
            0 => draw.verifying(number),
            1 => draw.sharing(),
            _ => draw.plain(),
        }
    }
    draw.lines.join("\n") + "\n"
}

struct Draw {
    random: Rng,
    lines: Vec<String>,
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
