//! fio's examples, made small and quick.

/// What does no I/O to storage, and what the simulator's one mode cannot obey. A job with none of
/// these words is an ordinary storage job, and must run.
pub(super) const NOT_FOR_THE_SIMULATOR: &str = "ioengine=net ioengine=rdma ioengine=librpma \
    ioengine=exec ioengine=cpuio ioengine=null ioengine=file ioengine=dir \
    ioengine=falloc ioengine=ftruncate ioengine=e4defrag cmdprio sg_write_mode= atomic=1";

/// What plain files cannot do. With each, the words with which a sweep may fail for what the drive lacks.
pub(super) const NOT_FOR_FILES: [(&str, Option<&str>); 6] = [
    // Reads find the zones empty.
    ("zonemode=zbd", Some("fio did no I/O")),
    ("fdp=1", Some("no flexible data placement")),
    ("dataplacement=fdp", Some("no flexible data placement")),
    ("pi_chk=", Some("needs protection information")),
    ("write_mode=", None),
    ("num_range=", None),
];

/// With these, what is done would depend on the clock or on chance.
const UNREPEATABLE: &str = "time_based runtime timeout ramp_time startdelay rate ratemin rate_iops \
    thinktime flow exitall latency_target ss ss_dur ss_ramp fill_device randrepeat";

const MOST_BYTES: u64 = 2 << 20;

/// The same job with no path of the example's own, and with sizes of at most 2 MiB.
pub(super) fn scaled_down(example: &str) -> String {
    let mut job = format!("[global]\nsize={MOST_BYTES}\n");
    if example.contains("zonemode=zbd") {
        // Without a zoned drive, fio keeps zones of its own.
        job += &format!("zonesize={}\n", MOST_BYTES / 4);
    }
    for line in example.lines().map(|line| line.split([';', '#']).next().unwrap().trim()) {
        let (name, value) = line.split_once('=').unwrap_or((line, "1"));
        let value = match value {
            "cpp_null" => "null",
            "${FIO_RW}" => "randwrite",
            "${FIO_IODEPTH}" => "4",
            "${FIO_BS}" => "8k",
            _ => value,
        };
        let at_most = |most| number(value).map_or(value.to_owned(), |n| n.min(most).to_string());
        let value = match name {
            "" | "name" | "directory" => continue,
            _ if line.starts_with('[') => {
                job += &format!("{line}\n");
                continue;
            }
            _ if UNREPEATABLE.split(' ').any(|option| option == name) => continue,
            "size" | "filesize" | "io_size" | "offset" | "offset_increment" => at_most(MOST_BYTES),
            "zonesize" | "zoneskip" => at_most(MOST_BYTES / 4),
            "numjobs" | "nrfiles" | "nr_files" | "loops" => at_most(2),
            "filename" | "filename_format" => {
                let plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '$';
                format!("file-{}", value.replace(|letter| !plain(letter), "-"))
            }
            _ => value.to_owned(),
        };
        job += &format!("{name}={value}\n");
    }
    job
}

fn number(text: &str) -> Option<u64> {
    let text = text.to_lowercase();
    let digits = text.trim_end_matches(['k', 'm', 'g']);
    let shift = ["", "k", "m", "g"].iter().position(|unit| *unit == &text[digits.len()..])?;
    Some(digits.parse::<u64>().ok()? << (10 * shift))
}
