/* Tells the engine what a fio job is going to do. */
#include "shim.h"

static void describe_lengths(NvfioRun *run, uint32_t job, struct thread_data *td)
{
	struct thread_options *o = &td->o;
	const bool occurs[DDIR_RWDIR_CNT] = {
		[DDIR_READ] = td_read(td) || (td_write(td) && o->verify != VERIFY_NONE),
		[DDIR_WRITE] = td_write(td),
		[DDIR_TRIM] = td_trim(td),
	};

	for (int ddir = 0; ddir < DDIR_RWDIR_CNT; ddir++) {
		/* With bs_is_seq_rand the first two are not by direction. */
		if (!occurs[ddir] && !(o->bs_is_seq_rand && ddir != DDIR_TRIM))
			continue;
		for (unsigned int i = 0; i < o->bssplit_nr[ddir]; i++)
			nvfio_job_add_length(run, job, "bssplit", o->bssplit[ddir][i].bs);
		nvfio_job_add_length(run, job, fio_option_is_set(o, min_bs) ? "bsrange" : "bs",
				     o->min_bs[ddir]);
		nvfio_job_add_length(run, job, "blockalign", o->ba[ddir]);
	}
	nvfio_job_add_length(run, job, "the skip in rw", llabs(o->ddir_seq_add));
	nvfio_job_add_length(run, job, "zonerange", o->zone_range);
	nvfio_job_add_length(run, job, "zoneskip", o->zone_skip);
}

bool uses_placement(const struct thread_options *o)
{
#if defined(STREAMS_DIR_DTYPE)
	return o->dp_type == FIO_DP_FDP;
#elif defined(HAVE_FDP_FETCH_RUHS)
	return o->fdp;
#else
	(void)o;
	return false;
#endif
}

unsigned int trim_ranges(const struct thread_data *td)
{
#ifdef HAVE_MULTI_RANGE_TRIM
	if (td_trim(td) && td->o.num_range > 1)
		return td->o.num_range;
#endif
	(void)td;
	return 1;
}

/* Refuses the options that reach past the ioengine's hooks. */
static void refuse_options(NvfioRun *run, uint32_t job, struct thread_options *o)
{
	const struct {
		bool is_used;
		const char *name, *reason;
	} options[] = {
		{ o->bs_unaligned, "bs_unaligned", "a drive moves whole blocks only" },
		{ !o->create_serialize, "create_serialize=0",
		  "the drives must be attached before the jobs start" },
#ifdef STREAMS_DIR_DTYPE
		{ o->dp_type == FIO_DP_STREAMS, "dataplacement=streams",
		  "the controller's reset switches streams off" },
#endif
		{ o->gid != -1U, "gid", "the jobs share one process" },
		{ o->io_submit_mode == IO_MODE_OFFLOAD, "io_submit_mode=offload",
		  "a polled queue belongs to one thread" },
		{ fio_option_is_set(o, mem_type), "iomem",
		  "the engine allocates the buffers (see dma_page_size)" },
		{ o->read_iolog_chunked, "read_iolog_chunked",
		  "the buffers cannot grow while the job runs" },
#ifdef HAVE_MOVE_ZONE_WP
		{ o->recover_zbd_write_error, "recover_zbd_write_error",
		  "the engine does not move a write pointer after an error" },
#endif
		{ o->sync_file_range, "sync_file_range", "there is no page cache" },
		{ o->uid != -1U, "uid", "the jobs share one process" },
	};

	for (size_t i = 0; i < sizeof(options) / sizeof(options[0]); i++)
		if (options[i].is_used)
			nvfio_job_refuse_option(run, job, options[i].name, options[i].reason);
}

/* Once its queue is full, a job submits no more at a time than it has reaped. */
static uint32_t batch_size(const struct thread_options *o)
{
	const unsigned int down_to_low = o->iodepth - min(o->iodepth, o->iodepth_low);

	return min(o->iodepth_batch, max(o->iodepth_batch_complete_max, down_to_low));
}

/* Whether fio only pretends to do the job's writes. */
bool is_dry_run(const struct thread_data *td)
{
	return td->o.create_only || (td->o.verify_only && td_write(td));
}

/* A replayed log has a direction only once fio has read it, which is just before the job starts. */
static bool keeps_data(const struct thread_data *td)
{
	const bool is_starting = td->runstate == TD_RUNNING || td->runstate == TD_RAMP;

	if (td->o.read_iolog_file)
		return is_dry_run(td) || !is_starting || !td_write(td);
	return is_dry_run(td) || (td_rw(td) && !td->o.rwmix[DDIR_WRITE]);
}

void describe_workload(NvfioRun *run, uint32_t job, struct thread_data *td)
{
	const struct thread_options *o = &td->o;
	const bool verifies = o->verify != VERIFY_NONE;
	/* A job that only trims needs buffers if it reads back what it has trimmed. */
	const size_t largest_io = td_read(td) || td_write(td) || verifies ? td_max_bs(td) : 0;
	/* fio lists the ranges of a trim in its buffer. */
	const size_t range_list = trim_ranges(td) > 1 ? trim_ranges(td) * sizeof(uint64_t[2]) : 0;
	const NvfioWorkload workload = {
		.largest_io = max(largest_io, range_list),
		.buffer_shift = o->mem_align,
		.seed = o->rand_seed + td->thread_number,
		.depth = o->iodepth,
		.batch = batch_size(o),
		.trim_ranges = trim_ranges(td),
		.reads = td_read(td) || verifies || o->read_iolog_file,
		.writes = td_write(td) || o->read_iolog_file,
		.trims = td_trim(td) || o->trim_percentage,
		.keeps_data = keeps_data(td),
		.is_read_only = read_only,
		.durable_writes = o->sync_io,
		.verifies = verifies,
		.verifies_a_pattern = o->verify == VERIFY_PATTERN_NO_HDR && !o->experimental_verify,
		.uses_zones = o->zone_mode == ZONE_MODE_ZBD,
		.uses_placement = uses_placement(o),
	};

	nvfio_job_set_workload(run, job, &workload);
}

/* The file to which a replayed log's I/O goes, unless the job has it already. */
static const char *redirection(struct thread_data *td)
{
	if (!td->o.read_iolog_file || !td->o.replay_redirect)
		return NULL;
	for (unsigned int i = 0; i < td->files_index; i++)
		if (!strcmp(td->files[i]->file_name, td->o.replay_redirect))
			return NULL;
	return td->o.replay_redirect;
}

uint32_t describe_job(NvfioRun *run, struct thread_data *td, uint32_t phase)
{
	const struct engine_options *options = td->eo;
	uint32_t job = nvfio_run_add_job(run, td->o.name, td->thread_number, phase, td);

	for (size_t i = 0; i < MOST_OPTIONS; i++)
		if (options->values[i])
			nvfio_job_set_option(run, job, nvfio_option_name(i), options->values[i]);
	for (unsigned int i = 0; i < td->files_index; i++)
		nvfio_job_add_file(run, job, td->files[i]->file_name);
	if (redirection(td))
		nvfio_job_add_file(run, job, redirection(td));
	if (td->o.wait_for)
		nvfio_job_wait_for(run, job, td->o.wait_for);
	describe_workload(run, job, td);
	describe_lengths(run, job, td);
	refuse_options(run, job, &td->o);
	return job;
}

/*
 * Tells each of fio's files which of the engine's it is. A replayed log brings files of its own,
 * which fio has only just added. If one is not the job's, the job will not start.
 */
void describe_files(NvfioRun *run, uint32_t job, struct thread_data *td)
{
	for (unsigned int i = 0; i < td->files_index; i++) {
		struct fio_file *file = td->files[i];

		file->filetype = FIO_TYPE_BLOCK;
		file->engine_pos =
			td->o.read_iolog_file ? nvfio_job_find_file(run, job, file->file_name) : i;
	}
}

/* Gives fio the sizes, and the engine the part of each file that fio will then use. */
int describe_ranges(NvfioRun *run, uint32_t job, struct thread_data *td)
{
	struct thread_options *o = &td->o;

	for (unsigned int i = 0; i < td->files_index; i++) {
		struct fio_file *file = td->files[i];
		uint64_t start, end;

		file->filetype = FIO_TYPE_BLOCK;
		file->engine_pos = i;
		file->real_file_size = nvfio_job_file_size(run, job, i);
		fio_file_set_size_known(file);
		start = get_start_offset(td, file);
		end = o->file_size_low ? o->file_size_low : start + o->size / td->files_index;
		/* A job that fills stops at the end, as one without a size does. */
		if (o->fill_device && !o->file_size_low &&
		    o->size / td->files_index > file->real_file_size - min(start, file->real_file_size)) {
			o->size = 0;
			end = start;
		}
		if (nvfio_job_check_range(run, job, i, start, end))
			return 1;
	}
	return 0;
}
