//! What a job file's own ioengine does, and the options that only such engines have.

/// What becomes of a section.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Purpose {
    /// It reads and writes stored data, and a mode takes its engine's place.
    Storage,
    /// The same, but one I/O at a time whatever `iodepth` says.
    SynchronousStorage,
    /// It runs beside the others under this engine, which has these options.
    Load(&'static str, &'static str),
    /// What it measures in place of reads and writes.
    Other(&'static str),
    Unknown,
}

const SYNCHRONOUS: &str = "sync psync pvsync pvsync2 mmap splice libpmem pmemblk dev-dax mtd \
    libzbc libhdfs libcufile gfapi http ime_psync";

const QUEUED: &str = "vsync libaio aio linuxaio posixaio solarisaio windowsaio io_uring \
    io_uring_cmd sg xnvme libblkio libiscsi nbd nfs rbd rados dfs gfapi_async ime_psyncv ime_aio \
    guasi";

/// Whatever these are given as a file's name is that of a whole device.
const FOR_DEVICES: &str = "io_uring_cmd sg libblkio libiscsi nbd rbd libzbc mtd dev-dax";

const OTHERS: [(&str, &str); 3] = [
    (
        "the network",
        "net netsplice rdma librpma_apm_client librpma_apm_server librpma_gpspm_client \
         librpma_gpspm_server",
    ),
    ("operations on files", "filecreate filestat filedelete dircreate dirstat dirdelete"),
    ("a filesystem's allocation", "falloc ftruncate e4defrag"),
];

/// They say where the engine's target is, or how it is reached, and leave the I/O as it is. Those
/// of fio 3.39 come first, and then those of SPDK's two plugins.
pub(super) const INCIDENTAL_OPTIONS: &str = "userspace_reap libaio_vectored hipri_percentage \
    uncached thp gpu_dev_id gpu_dev_ids cuda_io cpuload cpumode cpuchunks exit_on_io_done program \
    arguments grace_time std_redirect pool cont chunk_size chunck_size object_class svcl \
    donorname inplace stat_type volume brick single-instance single_instance https http_host \
    http_user http_pass http_s3_key http_s3_keyid http_s3_security_token http_swift_auth_token \
    http_s3_region http_s3_sse_customer_key http_s3_sse_customer_algorithm http_s3_storage_class \
    http_mode http_verbose namenode hostname port hdfsdirectory hdfs_use_direct initiator \
    serverip direct_write_to_pmem busy_wait_polling skip_bad uri protocol proto nodelay listen \
    pingpong interface ttl window_size mss nfs_url clustername clientname conf busy_poll \
    touch_objects rbdname bindname verb no_completion_thread libblkio_driver libblkio_path \
    libblkio_pre_connect_props libblkio_pre_start_props libblkio_num_entries libblkio_queue_size \
    libblkio_vectored libblkio_wait_mode libblkio_force_enable_completion_eventfd xnvme_be \
    xnvme_mem xnvme_async xnvme_sync xnvme_admin xnvme_dev_nsid xnvme_dev_subnqn xnvme_iovec \
    mem_size_mb shm_id hostnqn digest_enable \
    enable_vmd print_qid_mappings log_flags spdk_tracing arbitration_burst \
    low_weight medium_weight high_weight spdk_conf spdk_json_conf spdk_mem spdk_single_seg \
    spdk_rpc_listen_addr env_context";

/// With one of these, all of a section's threads use one image, whatever its files are called.
pub(crate) const IMAGE_OPTIONS: [&str; 3] = ["rbdname", "uri", "libblkio_path"];

/// Whether `name` is among the `words`.
pub(super) fn lists(words: &str, name: &str) -> bool {
    words.split(' ').any(|word| word == name)
}

/// Whether the engine has no files that grow with what is written to them.
pub(crate) fn takes_only_devices(engine: &str) -> bool {
    lists(FOR_DEVICES, engine) || ["spdk", "nvfio"].iter().any(|name| engine.contains(name))
}

pub(super) fn purpose(engine: &str) -> Purpose {
    let is_plugin = engine.contains(['/', ':', '.']);
    match engine {
        "cpuio" => Purpose::Load("cpuio", "cpuload cpumode cpuchunks exit_on_io_done"),
        "exec" => Purpose::Load("exec", "program arguments grace_time std_redirect"),
        "null" | "cpp_null" => Purpose::Load("null", ""),
        _ if lists(SYNCHRONOUS, engine) => Purpose::SynchronousStorage,
        _ if lists(QUEUED, engine) || is_plugin || takes_only_devices(engine) => Purpose::Storage,
        _ => {
            let other = OTHERS.iter().find(|(_, engines)| lists(engines, engine));
            other.map_or(Purpose::Unknown, |(subject, _)| Purpose::Other(subject))
        }
    }
}
