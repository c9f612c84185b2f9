/* SPDX-License-Identifier: MIT OR Apache-2.0 */

#ifndef NVFIO_H
#define NVFIO_H

/* Written by cbindgen. To refresh it: NVFIO_UPDATE_HEADER=1 cargo test -p nvfio-engine header */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// What an I/O does.
typedef enum NvfioOperation {
  // Into the tag's buffer.
  NVFIO_OPERATION_READ,
  // From the tag's buffer.
  NVFIO_OPERATION_WRITE,
  // Deallocates a range.
  NVFIO_OPERATION_TRIM,
  // Makes completed writes durable. Offset and length are ignored.
  NVFIO_OPERATION_FLUSH,
  // The same, for hosts that tell `fdatasync` from `fsync`.
  NVFIO_OPERATION_FLUSH_DATA,
  // Has the drive compare a range with the tag's buffer, and ends with `EILSEQ` if they differ.
  // It counts as a read.
  NVFIO_OPERATION_COMPARE,
  // Deallocates the ranges that the tag's buffer lists, each as two `uint64_t`: an offset and a
  // length. The I/O's length is that of the list, and its offset is ignored.
  NVFIO_OPERATION_TRIM_RANGES,
} NvfioOperation;

// What the host is doing with a job.
typedef enum NvfioJobState {
  // It will be started later. Its drives stay attached for it.
  NVFIO_JOB_STATE_WAITING,
  // It is about to be started, or has been. The others of its phase wait to start with it.
  NVFIO_JOB_STATE_LAUNCHED,
  // It is ending, or will never be started.
  NVFIO_JOB_STATE_ENDING,
} NvfioJobState;

// A started job. It belongs to one thread at a time.
typedef struct NvfioQueue NvfioQueue;

// A set of jobs. Its functions may be called from any thread.
typedef struct NvfioRun NvfioRun;

// How a file is divided into zones.
typedef struct NvfioZoning {
  // The bytes from one zone's start to the next one's; 0 if the file has no zones.
  uint64_t zone_size;
  // The most zones that can be open; 0 is no limit.
  uint32_t most_open;
  // The most that can be open or closed.
  uint32_t most_active;
} NvfioZoning;

// One zone, in bytes.
typedef struct NvfioZone {
  // Its offset.
  uint64_t start;
  // How much of it can be written.
  uint64_t capacity;
  // The offset of its next write.
  uint64_t write_pointer;
  // NVMe's code for its state: 1 is empty, and 14 full.
  uint32_t state;
} NvfioZone;

// Takes one zone of a report, which is valid during the call.
typedef void (*NvfioTakeZone)(void *context, const struct NvfioZone *zone);

// A command of the caller's own. Its buffers are ordinary memory, which is copied to and from the
// drive's, and each may be NULL.
typedef struct NvfioCommand {
  // Of this structure. The caller sets it.
  size_t size;
  // What it does.
  uint8_t opcode;
  // For an admin command.
  uint32_t nsid;
  // Command dwords 2 and 3.
  uint32_t low_dwords[2];
  // Command dwords 10 to 15.
  uint32_t dwords[6];
  // Its deadline; 0 is `nvme_timeout`.
  uint32_t timeout_ms;
  // Its data.
  void *data;
  // The bytes there: 2 MiB at most.
  size_t data_len;
  // An I/O command's separate metadata.
  void *metadata;
  // The bytes there.
  size_t metadata_len;
  // Gets the first two dwords of its completion, the first in the low half.
  uint64_t result;
} NvfioCommand;

// An I/O that has ended.
typedef struct NvfioEvent {
  // The tag that it was submitted with.
  uint32_t tag;
  // 0 or an errno.
  int32_t error;
} NvfioEvent;

// Shows a message, which has no final newline. NULL prints to standard error.
typedef void (*NvfioSay)(bool is_error, const char *message);

// Gives a job's `NvfioJobState`. With NULL, every job is waiting until it is started.
typedef uint32_t (*NvfioStateOf)(void *context);

// Fills one buffer with data to write. With NULL, buffers stay as they are.
typedef void (*NvfioFill)(void *context, uint8_t *buffer, size_t len);

// The I/O that a job will do.
typedef struct NvfioWorkload {
  // The most bytes in one read or write.
  size_t largest_io;
  // How far past a page boundary the first buffer lies.
  size_t buffer_shift;
  // For `dma_span_order`.
  uint64_t seed;
  // The most I/Os in flight. Tags run from 0 to below this.
  uint32_t depth;
  // The I/Os that go with each commit once the job is under way; 0 is 1. It decides the default
  // of `nvme_shadow_doorbells`.
  uint32_t batch;
  // The most ranges in one trim, up to 256; 0 is 1.
  uint32_t trim_ranges;
  // It may read.
  bool reads;
  // It may write.
  bool writes;
  // It may trim.
  bool trims;
  // No write is certain to come, whatever `writes` says, so nothing is erased on its behalf.
  bool keeps_data;
  // The host must not change any drive.
  bool is_read_only;
  // Each write is to be durable once it completes.
  bool durable_writes;
  // It checks the data that it reads.
  bool verifies;
  // It can make the data that it has written again, byte for byte.
  bool verifies_a_pattern;
  // It reports and resets zones, for which a queue pair is kept.
  bool uses_zones;
  // Its writes may have a placement identifier.
  bool uses_placement;
} NvfioWorkload;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The bytes of a file's blocks, of which the job's offsets and lengths are multiples; 0 on error.
uint64_t nvfio_job_block_size(const struct NvfioRun *run, uint32_t job, uint32_t file);

// Fills in how a file is divided into zones.
int nvfio_job_zoning(const struct NvfioRun *run,
                     uint32_t job,
                     uint32_t file,
                     struct NvfioZoning *zoning);

// Calls `take` for up to `most` zones, from the one that holds `offset` on. They are shown as the
// job will find them, so those that `initial_zone_reset` is going to erase are empty.
int nvfio_job_report_zones(const struct NvfioRun *run,
                           uint32_t job,
                           uint32_t file,
                           uint64_t offset,
                           size_t most,
                           NvfioTakeZone take,
                           void *context);

// Empties the whole zones in `len` bytes at `offset`. Their data is lost.
int nvfio_job_reset_zones(const struct NvfioRun *run,
                          uint32_t job,
                          uint32_t file,
                          uint64_t offset,
                          uint64_t len);

// Makes them full, so that they count against no limit.
int nvfio_job_finish_zones(const struct NvfioRun *run,
                           uint32_t job,
                           uint32_t file,
                           uint64_t offset,
                           uint64_t len);

// Stores up to `most` of a file's placement identifiers, and returns how many it has; 0 on error.
// The job must have `uses_placement`. `ids` may be NULL if `most` is 0.
size_t nvfio_job_placement_ids(const struct NvfioRun *run,
                               uint32_t job,
                               uint32_t file,
                               uint16_t *ids,
                               size_t most);

// Sends an admin command to a file's drive. Returns 0, the drive's status if that is another, or -1.
// It is not sent if it moves more than its buffer holds, if it would change the driver's queues or a
// namespace's format, or if the mode is `phys` and the driver cannot tell its length.
int nvfio_job_admin_command(const struct NvfioRun *run,
                            uint32_t job,
                            uint32_t file,
                            struct NvfioCommand *command);

// The same for an I/O command to the file's namespace.
int nvfio_job_io_command(const struct NvfioRun *run,
                         uint32_t job,
                         uint32_t file,
                         struct NvfioCommand *command);

// The start of the memory in which all the buffers lie.
uint8_t *nvfio_queue_memory(const struct NvfioQueue *queue);

// The buffer that `tag`'s reads and writes use; NULL if there is no such tag.
uint8_t *nvfio_queue_buffer(const struct NvfioQueue *queue, uint32_t tag);

// Whether there are more buffers than tags, so that `nvfio_queue_next_buffer` is of use.
bool nvfio_queue_walks(const struct NvfioQueue *queue);

// Whether the job is to verify its writes with `NVFIO_OPERATION_COMPARE`.
bool nvfio_queue_compares(const struct NvfioQueue *queue);

// Moves `tag`, which must not be in flight, to its next buffer of `dma_span`, and returns that.
uint8_t *nvfio_queue_next_buffer(struct NvfioQueue *queue, uint32_t tag);

// Queues an I/O for the next commit. `operation` is an `NvfioOperation`. Returns 0, or an errno
// if nothing was queued.
int nvfio_queue_submit(struct NvfioQueue *queue,
                       uint32_t tag,
                       uint32_t operation,
                       uint32_t file,
                       uint64_t offset,
                       size_t len);

// Counts a trim that the host has done by resetting a zone, in the job's statistics.
void nvfio_queue_count_reset(struct NvfioQueue *queue, size_t len);

// Gives `tag`'s writes from now on one of `nvfio_job_placement_ids`, or none if `id` is negative.
// Returns 0 or an errno.
int nvfio_queue_set_placement(struct NvfioQueue *queue, uint32_t tag, int32_t id);

// Hands what is queued to the drives.
void nvfio_queue_commit(struct NvfioQueue *queue);

// Stores up to `most` events, after waiting for `least` or for all that is in flight. Returns how
// many, or a negative errno. `events` may be NULL if `most` is 0.
int nvfio_queue_reap(struct NvfioQueue *queue,
                     uint32_t least,
                     uint32_t most,
                     struct NvfioEvent *events);

// The name of the option at `index`, or NULL past the last.
const char *nvfio_option_name(size_t index);

// One line about the option at `index`, or NULL past the last.
const char *nvfio_option_help(size_t index);

// A run without jobs. The callbacks may be called on any thread.
struct NvfioRun *nvfio_run_new(NvfioSay say, NvfioStateOf state_of, NvfioFill fill);

// Adds a job and returns its index. `number` goes into the statistics. Jobs of one `phase` may run
// together, and phases follow one another. `context` is handed to the callbacks.
//
// What is wrong with a job's description is reported by `nvfio_run_prepare`.
uint32_t nvfio_run_add_job(const struct NvfioRun *run,
                           const char *name,
                           uint32_t number,
                           uint32_t phase,
                           void *context);

// Sets one of the options that `nvfio_option_name` lists.
void nvfio_job_set_option(const struct NvfioRun *run,
                          uint32_t job,
                          const char *name,
                          const char *value);

// Adds a namespace, such as "0000.01.00.0/1" or "sim". Files count from 0 in the order added.
void nvfio_job_add_file(const struct NvfioRun *run, uint32_t job, const char *name);

// Says that the job starts only once all earlier jobs called `name` have finished. It may then
// use their drives in another way, as a job of a later phase may.
void nvfio_job_wait_for(const struct NvfioRun *run, uint32_t job, const char *name);

// Says what I/O the job will do. It may be said again until the job starts.
void nvfio_job_set_workload(const struct NvfioRun *run,
                            uint32_t job,
                            const struct NvfioWorkload *workload);

// Names a size or distance that must be whole blocks on each of the job's files.
void nvfio_job_add_length(const struct NvfioRun *run,
                          uint32_t job,
                          const char *option,
                          uint64_t bytes);

// Has the job refused, because one of the host's options cannot work for this `reason`.
void nvfio_job_refuse_option(const struct NvfioRun *run,
                             uint32_t job,
                             const char *option,
                             const char *reason);

// Claims and resets the drives, and checks every job against them. Call it once, after the last
// job is described.
int nvfio_run_prepare(const struct NvfioRun *run);

// A file's size in bytes, once the run is prepared; 0 on error.
uint64_t nvfio_job_file_size(const struct NvfioRun *run, uint32_t job, uint32_t file);

// Which of the job's files is the namespace `name`, once the run is prepared. If none is, it
// returns `UINT32_MAX`, and `nvfio_job_start` will refuse the job.
uint32_t nvfio_job_find_file(const struct NvfioRun *run, uint32_t job, const char *name);

// Checks that the bytes from `start` up to `end` begin on a block and lie within a file.
int nvfio_job_check_range(const struct NvfioRun *run,
                          uint32_t job,
                          uint32_t file,
                          uint64_t start,
                          uint64_t end);

// Starts a job on the thread that will run it, and returns its queue; NULL on error. It returns
// once the launched jobs of its phase have all started, and fails if one of them does.
struct NvfioQueue *nvfio_job_start(const struct NvfioRun *run, uint32_t job);

// Ends a job: waits for its I/O, frees its queue, and writes its statistics. `queue` is NULL if it
// did not start. After the last job, the drives are released.
int nvfio_job_finish(const struct NvfioRun *run, uint32_t job, struct NvfioQueue *queue);

// Shuts the drives down and puts their bindings back, unless a job is running. No job can start
// after that.
int nvfio_run_release(const struct NvfioRun *run);

// Releases and frees a run whose jobs have all finished.
void nvfio_run_free(struct NvfioRun *run);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* NVFIO_H */
