//! What each of fio's options means for a sweep. The names are those of fio 3.39.

use nvfio_interface::{EngineOption, Scope as EngineScope};

use super::engines::{INCIDENTAL_OPTIONS, lists};

/// `alias=name`. In a job file fio takes these and no abbreviations. The name is the one that fio is
/// given, so it is the first that the option had, which later releases know too.
const ALIASES: &str = "readwrite=rw iodepth_batch_submit=iodepth_batch \
    iodepth_batch_complete=iodepth_batch_complete_min io_limit=io_size fill_fs=fill_device \
    fileoffset=offset blocksize=bs blockalign=ba blocksize_range=bsrange \
    blocksize_unaligned=bs_unaligned nr_files=nrfiles timeout=runtime iomem=mem \
    mem_align=iomem_align data_placement=dataplacement plid_select=fdp_pli_select plids=fdp_pli \
    ratemin=rate_min ratecycle=rate_cycle wait_for_previous=stonewall \
    log_window_value=log_max_value log_unix_epoch=log_alternate_epoch \
    disable_bw=disable_bw_measurement ss=steadystate ss_dur=steadystate_duration \
    ss_ramp=steadystate_ramp_time ss_interval=steadystate_check_interval";

/// They shape the workload, name no target and mean the same under every engine.
const WORKLOAD: &str = "description wait_for rw rw_sequencer iodepth iodepth_batch \
    iodepth_batch_complete_min iodepth_batch_complete_max iodepth_low serialize_overlap size \
    io_size fill_device filesize offset offset_align offset_increment number_ios bs ba bsrange \
    bssplit bs_is_seq_rand randseed randrepeat allrandrepeat norandommap softrandommap sync \
    random_generator random_distribution percentage_random file_service_type fsync fdatasync \
    end_fsync fsync_on_close loops numjobs startdelay runtime time_based ramp_time clocksource \
    iomem_align verify verify_only do_verify verify_interval verify_offset verify_pattern \
    verify_fatal verify_async verify_backlog verify_backlog_batch verify_async_cpus \
    experimental_verify verify_write_sequence verify_header_seed trim_percentage \
    trim_verify_zero trim_backlog trim_backlog_batch replay_no_stall replay_scale replay_align \
    replay_time_scale replay_skip merge_blktrace_scalars merge_blktrace_iters zonemode zonesize \
    zonecapacity zonerange zoneskip read_beyond_wp max_open_zones job_max_open_zones \
    ignore_zone_limits zone_reset_threshold zone_reset_frequency lockmem rwmixread rwmixwrite \
    nice thinktime thinktime_spin thinkcycles thinktime_blocks thinktime_blocks_type \
    thinktime_iotime rate rate_min rate_iops rate_iops_min rate_process rate_cycle \
    rate_ignore_thinktime max_latency latency_target latency_window latency_percentile percentile_list \
    latency_run exitall exit_what exitall_on_error stonewall zero_buffers refill_buffers \
    scramble_buffers buffer_pattern buffer_compress_percentage buffer_compress_chunk \
    dedupe_percentage dedupe_global dedupe_mode dedupe_working_set_percentage gtod_reduce \
    disable_lat disable_clat disable_slat disable_bw_measurement gtod_cpu continue_on_error \
    ignore_error error_dump kb_base flow_id flow flow_sleep steadystate steadystate_duration \
    steadystate_ramp_time steadystate_check_interval";

const IO_URING: &str = "fixedbufs registerfiles sqthread_poll sqthread_poll_cpu nonvectored \
    force_async nowait";

/// Only the kernel's block layer obeys them.
const BLOCK_LAYER: &str = "prio prioclass priohint cmdprio cmdprio_class cmdprio_hint \
    cmdprio_percentage cmdprio_bssplit write_hint atomic";

/// fio's own, which only the engine and `io_uring_cmd` put into their commands.
const PASSTHROUGH: &str = "fdp dataplacement fdp_pli_select fdp_pli dp_scheme num_range";

/// They shape the logs of `--keep-logs`.
const LOG_FORMAT: &str = "log_entries log_avg_msec log_hist_msec log_hist_coarseness \
    log_max_value log_offset log_prio log_issue_time";

/// Values that ask for nothing, beside `0` and `none`.
const NEUTRAL: &str = "num_range=1 write_mode=write verify_mode=read sg_write_mode=write pi_act=1 \
    pi_act=true pi_act=on pi_act=yes";

/// For these, `0` asks for something.
const ZERO_COUNTS: &str = "pi_act apptag apptag_mask fdp_pli";

/// What every job gets.
pub(crate) const FIXED: [(&str, &str); 5] = [
    ("direct", "1"),
    ("thread", "1"),
    ("allow_file_create", "0"),
    ("verify_state_save", "0"),
    ("disk_util", "0"),
];

/// What the sweep decides itself, by the reason that it gives. The same I/O results.
const REPLACED: &[(&str, &str)] = &[
    (
        "the sweep chooses the drive",
        "filename directory filename_format unique_filename opendir replay_redirect",
    ),
    ("a thread's files lie side by side, as one range", "nrfiles openfiles file_append"),
    (OF_THE_MODE, "ioengine hipri cmd_type"),
    (
        "every mode gets direct I/O and threads",
        "direct buffered thread mem hugepage-size io_submit_mode create_serialize uid gid \
         read_iolog_chunked",
    ),
    (
        "the sweep places the jobs (--pin)",
        "cpumask cpus_allowed cpus_allowed_policy numa_cpu_nodes numa_mem_policy",
    ),
    (
        OF_THE_REPORT,
        "write_iolog write_bw_log write_lat_log write_iops_log write_hist_log per_job_logs \
         log_compression log_compression_cpus log_store_compressed log_alternate_epoch \
         log_alternate_epoch_clock_id block_error_percentiles bwavgtime iopsavgtime \
         group_reporting new_group stats clat_percentiles lat_percentiles slat_percentiles \
         significant_figures unit_base disk_util job_start_clock_id \
         unified_rw_reporting verify_dump verify_state_save",
    ),
    (
        "about files, and the jobs run on a bare drive (--precondition fills it)",
        "fallocate fadvise_hint overwrite invalidate create_fsync create_on_open \
         allow_file_create allow_mounted_write pre_read unlink unlink_each_loop",
    ),
    (OF_ANOTHER_ENGINE, INCIDENTAL_OPTIONS),
    (
        "fio ignores it, being obsolete or a profile's",
        "percentage_sequential verifysort verifysort_nr rwmixcycle flow_watermark threads block \
         numruns dir device-names load test-duration threads-per-queue read-req-num-512-blocks \
         large-block-op-kbytes prep",
    ),
];

/// What no mode can obey, by the reason.
const REFUSED: &[(&str, &str)] = &[
    ("it adds jobs with targets of their own", "profile"),
    ("a drive moves whole blocks only", "bs_unaligned"),
    ("direct I/O has no page cache to write back; fdatasync flushes the drive", "sync_file_range"),
    ("NVMe has no barriers; fdatasync flushes the drive", "write_barrier"),
    ("a bare drive has no files to lock", "lockfile"),
    ("a bare drive has no files to create; --precondition fills it", "create_only"),
    ("each run starts anew, with no state of an earlier one", "verify_state_load"),
    (
        "it changes how the kernel schedules I/O, which a sweep could not put back",
        "ioscheduler cgroup cgroup_nodelete cgroup_weight",
    ),
    (
        "no mode sends the commands that it asks for",
        "sg_write_mode stream_id libblkio_write_zeroes_on_trim bit_bucket_data_len enable_wrr \
         wrr_priority",
    ),
];

const OF_THE_MODE: &str =
    "the sweep chooses the mode (--modes, --page-sizes, --policies, --sidecore)";
pub(super) const OF_THE_REPORT: &str =
    "the sweep does the reporting, in its own folder (--keep-logs keeps fio's logs)";
pub(super) const OF_ANOTHER_ENGINE: &str = "belongs to the file's own engine";

/// They can reach targets of their own.
const GUARDED: &str = "read_iolog merge_blktrace_file exec_prerun exec_postrun";

/// The cells in which an option has a meaning.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CellScope {
    Every,
    Engine,
    /// The engine, under a policy that maps at run time.
    Policy,
    Simulator,
    Kernel,
    IoUring,
    /// `io_uring`, polled or not, and `libaio`.
    BlockLayer,
    /// The engine and `io_uring_cmd`.
    Passthrough,
    /// The engine, and unlike `Engine` they change its commands.
    OwnCommand,
    /// The engine, where it has VFIO.
    Interrupts,
}

impl CellScope {
    pub(crate) fn of(name: &str) -> Self {
        match classify(name) {
            Class::Kept(scope) => scope,
            _ => Self::Every,
        }
    }

    /// Whether its options change the I/O, so that a cell outside it cannot go without them.
    pub(crate) fn changes_io(self) -> bool {
        matches!(self, Self::BlockLayer | Self::Passthrough | Self::OwnCommand | Self::Interrupts)
    }
}

pub(super) enum Class {
    Kept(CellScope),
    Replaced(&'static str),
    LogFormat,
    Refused(&'static str),
    Guarded,
    Unknown,
}

pub(super) fn canonical(name: &str) -> &str {
    let mut aliases = ALIASES.split(' ').filter_map(|pair| pair.split_once('='));
    aliases.find(|(alias, _)| *alias == name).map_or(name, |(_, canonical)| canonical)
}

/// Whether the option, with this value, asks for nothing.
pub(super) fn is_neutral(name: &str, value: &str) -> bool {
    let is_nothing = matches!(value, "0" | "none" | "false" | "off" | "no");
    is_nothing && !lists(ZERO_COUNTS, name) || lists(NEUTRAL, &format!("{name}={value}"))
}

pub(super) fn classify(name: &str) -> Class {
    let kept = [
        (CellScope::Every, WORKLOAD),
        (CellScope::IoUring, IO_URING),
        (CellScope::BlockLayer, BLOCK_LAYER),
        (CellScope::Passthrough, PASSTHROUGH),
    ];
    if let Some(option) = EngineOption::find(name) {
        match option.scope {
            EngineScope::Mode => Class::Replaced(OF_THE_MODE),
            EngineScope::Output => Class::Replaced(OF_THE_REPORT),
            EngineScope::Job => Class::Kept(CellScope::Engine),
            EngineScope::Command => Class::Kept(CellScope::Passthrough),
            EngineScope::OwnCommand => Class::Kept(CellScope::OwnCommand),
            EngineScope::Interrupts => Class::Kept(CellScope::Interrupts),
            EngineScope::Policy => Class::Kept(CellScope::Policy),
            EngineScope::Simulator => Class::Kept(CellScope::Simulator),
        }
    } else if let Some(scope) = look_up(&kept, name) {
        Class::Kept(scope)
    } else if let Some(reason) = look_up(REPLACED, name) {
        Class::Replaced(reason)
    } else if let Some(reason) = look_up(REFUSED, name) {
        Class::Refused(reason)
    } else if lists(LOG_FORMAT, name) {
        Class::LogFormat
    } else if lists(GUARDED, name) {
        Class::Guarded
    } else {
        Class::Unknown
    }
}

fn look_up<T: Copy>(table: &[(T, &str)], name: &str) -> Option<T> {
    table.iter().find(|(_, names)| lists(names, name)).map(|(key, _)| *key)
}
