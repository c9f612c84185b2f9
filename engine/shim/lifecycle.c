/* A job from fio's setup to its cleanup. */
#include "shim.h"

static NvfioRun *run;
static bool is_refused;
/* The hooks, by these bits. A job gets those that it needs, since each costs every I/O. */
enum { MOVES_IN_PREP = 1, MOVES_IN_EVENT = 2, COMMITS_LATER = 4, VARIANTS = 8 };
static struct ioengine_ops variants[VARIANTS];
static pthread_once_t prepared = PTHREAD_ONCE_INIT;

static void say(bool is_error, const char *message)
{
	/* fio's log shares a file with its JSON, so notices stay out of it unless a client waits. */
	if (is_error || is_backend)
		log_err("%s\n", message);
	else
		fprintf(stderr, "%s\n", message);
}

static uint32_t state_of(void *context)
{
	const volatile struct thread_data *td = context;

	if (td->terminate || td->runstate >= TD_EXITED)
		return NVFIO_JOB_STATE_ENDING;
	return td->runstate == TD_NOT_CREATED ? NVFIO_JOB_STATE_WAITING : NVFIO_JOB_STATE_LAUNCHED;
}

static void fill(void *context, uint8_t *buffer, size_t len)
{
	struct thread_data *td = context;

	fill_io_buffer(td, buffer, td->o.min_bs[DDIR_WRITE], len);
}

/* The running fio's sizeof(struct thread_data): its first segment of jobs ends at this pointer. */
static size_t job_size(void)
{
	return ((char *)fio_debug_jobp - (char *)segments[0].threads) / JOBS_PER_SEG;
}

static struct thread_data *nth_job(unsigned int n)
{
	return (void *)((char *)segments[n / JOBS_PER_SEG].threads + n % JOBS_PER_SEG * job_size());
}

bool can_walk_jobs(void)
{
	/* There are no jobs yet under --enghelp. */
	return !fio_debug_jobp ||
	       (job_size() > offsetof(struct thread_data, io_u_all) && job_size() % 8 == 0);
}

static void release_drives(void)
{
	nvfio_run_release(run);
}

static void make_variants(const struct ioengine_ops *engine)
{
	for (int bits = 0; bits < VARIANTS; bits++) {
		variants[bits] = *engine;
		if (bits & MOVES_IN_PREP)
			variants[bits].prep = io_prep;
		if (bits & MOVES_IN_EVENT)
			variants[bits].event = io_event_and_move;
		if (bits & COMMITS_LATER) {
			variants[bits].queue = io_queue;
			variants[bits].commit = io_commit;
		}
	}
}

/*
 * fio sets its jobs up one by one. Looking at them all at once lets the engine reset the drives
 * together, and refuse the run as a whole before any of it does I/O.
 */
static void prepare(void)
{
	uint32_t phase = 0;

	run = nvfio_run_new(say, state_of, fill);
	for (unsigned int n = 0; n < thread_number; n++) {
		struct thread_data *td = nth_job(n);
		struct job *job;

		phase += td->o.stonewall != 0;
		if (!td->io_ops || td->io_ops->setup != job_setup)
			continue;
		td->io_ops_data = job = calloc(1, sizeof(*job) + td->o.iodepth * sizeof(NvfioEvent));
		if (!job)
			abort();
		job->td = td;
		job->run = run;
		make_variants(td->io_ops);
		job->number = describe_job(run, td, phase);
		/* Jobs share controllers, so they must share a process. */
		td->o.use_thread = 1;
		/* There is no page cache, which fio wants to hear before it writes to zones. */
		if (td->o.zone_mode == ZONE_MODE_ZBD)
			td->o.odirect = 1;
	}
	is_refused = nvfio_run_prepare(run);
	for (unsigned int n = 0; n < thread_number && !is_refused; n++) {
		struct thread_data *td = nth_job(n);

		if (td->io_ops && td->io_ops->setup == job_setup)
			is_refused = describe_ranges(run, ((struct job *)td->io_ops_data)->number, td);
	}
	/* For the drives of jobs that fio never starts. */
	atexit(release_drives);
}

static int fail(struct thread_data *td, int error)
{
	td_verror(td, error, "nvfio");
	return 1;
}

int job_setup(struct thread_data *td)
{
	pthread_once(&prepared, prepare);
	if (!is_refused)
		return 0;
	release_drives();
	return fail(td, EINVAL);
}

/* A failure is left for post_init to return: here fio would blame it on the depth. */
int job_init(struct thread_data *td)
{
	struct job *job;

	/* With create_serialize=0 fio has not called it yet. */
	if (job_setup(td))
		return 0;
	job = td->io_ops_data;
	job->uncommitted = calloc(td->o.iodepth, sizeof(*job->uncommitted));
	/* Reading an I/O log has changed these. */
	describe_files(run, job->number, td);
	describe_workload(run, job->number, td);
	zones_resume(td);
	if (job->uncommitted)
		job->queue = nvfio_job_start(run, job->number);
	if (!job->queue)
		fail(td, EINVAL);
	return 0;
}

/* fio lays its buffers out in this, which is large enough. post_init then gives it ours. */
int job_iomem_alloc(struct thread_data *td, size_t size)
{
	struct job *job = td->io_ops_data;

	(void)size;
	if (!job->queue)
		return 1;
	td->orig_buffer = (char *)nvfio_queue_memory(job->queue);
	return 0;
}

int job_post_init(struct thread_data *td)
{
	struct job *job = td->io_ops_data;
	int variant = 0;

	if (!job->queue)
		return 1;
	for (unsigned int tag = 0; tag < td->o.iodepth; tag++) {
		struct io_u *io_u = td->io_u_all.io_us[tag];

		io_u->buf = nvfio_queue_buffer(job->queue, tag);
		io_u->buf_filled_len = 0;
	}
	job->stamps_issue_time = fio_fill_issue_time(td);
	job->compares = nvfio_queue_compares(job->queue);
	job->is_special = job->compares || uses_placement(&td->o) || trim_ranges(td) > 1;
	if (td->o.iodepth_batch != 1 || job->stamps_issue_time || job->is_special ||
	    (td->o.zone_mode == ZONE_MODE_ZBD && (td_trim(td) || td->o.trim_percentage)))
		variant |= COMMITS_LATER;
	/* fio checks a buffer after its completion, but refills one before prep. */
	if (nvfio_queue_walks(job->queue))
		variant |= td->o.verify == VERIFY_NONE ? MOVES_IN_EVENT : MOVES_IN_PREP;
	if (variant)
		td->io_ops = &variants[variant];
	return 0;
}

void job_cleanup(struct thread_data *td)
{
	struct job *job = td->io_ops_data;

	if (!job)
		return;
	if (nvfio_job_finish(run, job->number, job->queue))
		fail(td, EIO);
	free(job->uncommitted);
	free(job);
}
