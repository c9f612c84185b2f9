/*
 * The shim between fio and the C ABI. It only translates: decisions are made behind nvfio.h.
 *
 * fio's configure script changes the tails of io_u and thread_data, so nothing here may use their
 * sizes or for_each_td().
 */
#ifndef NVFIO_SHIM_H
#define NVFIO_SHIM_H

#include "fio.h"
#include "optgroup.h"
#include "verify.h"
#include "zbd.h"

#include "nvfio.h"

/* Weak, so that programs other than fio can load the library for its C ABI. */
#pragma weak fill_io_buffer
#pragma weak find_option_c
#pragma weak fio_debug_jobp
#pragma weak fio_gettime
#pragma weak fio_options
#pragma weak fio_version_string
#pragma weak get_start_offset
#pragma weak io_u_mark_submit
#pragma weak io_u_queued
#pragma weak io_u_quiesce
#pragma weak is_backend
#pragma weak log_err
#pragma weak populate_verify_io_u
#pragma weak read_only
#pragma weak segments
#pragma weak thread_number
#pragma weak zbd_do_io_u_trim
#pragma weak __fio_option_is_set

#define MOST_OPTIONS 64

struct engine_options {
	struct thread_data *td; /* fio puts it here */
	char *values[MOST_OPTIONS]; /* by nvfio_option_name()'s index */
};

/* A job's td->io_ops_data. */
struct job {
	NvfioQueue *queue; /* NULL unless the job runs */
	struct thread_data *td;
	struct io_u **uncommitted;
	unsigned int uncommitted_count;
	struct io_u *submitted; /* by io_queue_and_commit() */
	bool stamps_issue_time;
	/* The reads that verify its writes are comparisons. */
	bool compares;
	/* Some of its I/O needs more than a direction, an offset and a length. */
	bool is_special;
	NvfioRun *run;
	uint32_t number;
	NvfioEvent events[]; /* as many as the depth */
};

/* describe.c */
uint32_t describe_job(NvfioRun *run, struct thread_data *td, uint32_t phase);
void describe_workload(NvfioRun *run, uint32_t job, struct thread_data *td);
void describe_files(NvfioRun *run, uint32_t job, struct thread_data *td);
int describe_ranges(NvfioRun *run, uint32_t job, struct thread_data *td);
bool is_dry_run(const struct thread_data *td);
bool uses_placement(const struct thread_options *o);
unsigned int trim_ranges(const struct thread_data *td);

/* lifecycle.c */
bool can_walk_jobs(void);
int job_setup(struct thread_data *td);
int job_init(struct thread_data *td);
int job_iomem_alloc(struct thread_data *td, size_t size);
int job_post_init(struct thread_data *td);
void job_cleanup(struct thread_data *td);

/* io.c */
int io_prep(struct thread_data *td, struct io_u *io_u);
enum fio_q_status io_queue(struct thread_data *td, struct io_u *io_u);
int io_commit(struct thread_data *td);
enum fio_q_status io_queue_and_commit(struct thread_data *td, struct io_u *io_u);
int io_commit_nothing(struct thread_data *td);
int io_reap(struct thread_data *td, unsigned int min, unsigned int max,
	    const struct timespec *timeout);
struct io_u *io_event(struct thread_data *td, int index);
struct io_u *io_event_and_move(struct thread_data *td, int index);

/* zones.c */
int zones_model(struct thread_data *td, struct fio_file *file, enum zbd_zoned_model *model);
int zones_most_open(struct thread_data *td, struct fio_file *file, unsigned int *most);
int zones_most_active(struct thread_data *td, struct fio_file *file, unsigned int *most);
int zones_report(struct thread_data *td, struct fio_file *file, uint64_t offset,
		 struct zbd_zone *zones, unsigned int most);
int zones_reset(struct thread_data *td, struct fio_file *file, uint64_t offset, uint64_t len);
int zones_finish(struct thread_data *td, struct fio_file *file, uint64_t offset, uint64_t len);
void zones_resume(struct thread_data *td);
#ifdef HAVE_FDP_FETCH_RUHS
int placement_ids(struct thread_data *td, struct fio_file *file, struct fio_ruhs_info *info);
#endif

#endif
