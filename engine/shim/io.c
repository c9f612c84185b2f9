/*
 * The I/O path. An io_u's index is its tag, and a file's engine_pos is its number in the engine.
 * What is seldom needed is kept out of line, so that the usual case saves few registers or none.
 */
#include "shim.h"

#define OUT_OF_LINE static __attribute__((noinline))
#define SAME(direction, operation) ((int)DDIR_##direction == NVFIO_OPERATION_##operation)

_Static_assert(SAME(READ, READ) && SAME(WRITE, WRITE) && SAME(TRIM, TRIM) && SAME(SYNC, FLUSH) &&
		       SAME(DATASYNC, FLUSH_DATA),
	       "fio's directions are passed on as they are");

static inline struct io_u *move_buffer(struct job *job, struct io_u *io_u)
{
	io_u->xfer_buf = io_u->buf = nvfio_queue_next_buffer(job->queue, io_u->index);
	io_u->buf_filled_len = 0;
	return io_u;
}

/* Only jobs that verify over a span have this hook. */
int io_prep(struct thread_data *td, struct io_u *io_u)
{
	/* A trim's buffer has its ranges already. */
	if (io_u->ddir != DDIR_TRIM)
		move_buffer(td->io_ops_data, io_u);
	return 0;
}

OUT_OF_LINE struct io_u *fail_io(struct thread_data *td, struct io_u *io_u, int error)
{
	io_u->error = error;
	/* fio drops the error of a flush. */
	if (ddir_sync(io_u->ddir))
		td_verror(td, error, "flush");
	return io_u;
}

OUT_OF_LINE enum fio_q_status refuse(struct job *job, struct io_u *io_u, int error)
{
	fail_io(job->td, io_u, error);
	return FIO_Q_COMPLETED;
}

static inline int submit(struct job *job, struct io_u *io_u, uint32_t operation, size_t len)
{
	return nvfio_queue_submit(job->queue, io_u->index, operation, io_u->file->engine_pos,
				  io_u->offset, len);
}

/* For a job that compares, places its writes, or trims several ranges at once. */
OUT_OF_LINE int submit_special(struct job *job, struct io_u *io_u)
{
	const struct thread_data *td = job->td;
	int error = 0;

	if (io_u->ddir == DDIR_READ && job->compares &&
	    (io_u->flags & (IO_U_F_VER_LIST | IO_U_F_TRIMMED)) == IO_U_F_VER_LIST) {
		/* The buffer gets what was written. If the drive finds the same, so will fio. */
		io_u->buf_filled_len = 0;
		populate_verify_io_u(job->td, io_u);
		return submit(job, io_u, NVFIO_OPERATION_COMPARE, io_u->xfer_buflen);
	}
#ifdef HAVE_MULTI_RANGE_TRIM
	_Static_assert(sizeof(struct trim_range) == sizeof(uint64_t[2]), "an offset and a length");
	/* The trims of a replayed log have no list. */
	if (io_u->ddir == DDIR_TRIM && trim_ranges(td) > 1 && !td->o.read_iolog_file)
		return submit(job, io_u, NVFIO_OPERATION_TRIM_RANGES,
			      io_u->number_trim * sizeof(struct trim_range));
#endif
#ifdef HAVE_FDP_FETCH_RUHS
	if (io_u->ddir == DDIR_WRITE && uses_placement(&td->o))
		error = nvfio_queue_set_placement(job->queue, io_u->index,
						  io_u->dtype ? (int)io_u->dspec : -1);
#endif
	(void)td;
	return error ?: submit(job, io_u, io_u->ddir, io_u->xfer_buflen);
}

/* Under zonemode=zbd a trim resets its zone, through fio, which keeps the write pointers. */
OUT_OF_LINE int reset_zone(struct job *job, struct io_u *io_u)
{
	int outcome;

	/* The writes before it must not land after it. */
	if (job->td->io_u_queued || job->td->io_u_in_flight)
		io_u_quiesce(job->td);
	if (job->stamps_issue_time)
		fio_gettime(&io_u->issue_time, NULL);
	outcome = zbd_do_io_u_trim(job->td, io_u);
	return outcome < 0 ? -outcome : 0;
}

enum fio_q_status io_queue(struct thread_data *td, struct io_u *io_u)
{
	struct job *job = td->io_ops_data;
	int error;

	if (io_u->ddir == DDIR_TRIM && td->o.zone_mode == ZONE_MODE_ZBD) {
		error = reset_zone(job, io_u);
		if (error)
			return refuse(job, io_u, error);
		/* Zones that only fio knows of still have blocks to deallocate. */
		if (io_u->file->zbd_info->model == ZBD_HOST_MANAGED) {
			nvfio_queue_count_reset(job->queue, io_u->xfer_buflen);
			io_u_mark_submit(td, 1);
			return FIO_Q_COMPLETED;
		}
	}
	error = job->is_special ? submit_special(job, io_u) :
				  submit(job, io_u, io_u->ddir, io_u->xfer_buflen);
	if (fio_unlikely(error))
		return refuse(job, io_u, error);
	job->uncommitted[job->uncommitted_count++] = io_u;
	return FIO_Q_QUEUED;
}

/* For a job that commits each I/O by itself and takes no times, and so needs no list of them. */
enum fio_q_status io_queue_and_commit(struct thread_data *td, struct io_u *io_u)
{
	struct job *job = td->io_ops_data;
	int error;

	job->submitted = io_u;
	/* What io_u_mark_submit() does for one I/O. */
	td->ts.io_u_submit[1]++;
	td->ts.total_submit++;
	error = submit(job, io_u, io_u->ddir, io_u->xfer_buflen);
	if (fio_unlikely(error))
		return refuse(job, job->submitted, error);
	nvfio_queue_commit(job->queue);
	return FIO_Q_QUEUED;
}

int io_commit_nothing(struct thread_data *td)
{
	(void)td;
	return 0;
}

/* As under io_uring, submission ends and completion latency begins once the I/O is handed over. */
OUT_OF_LINE void stamp_issue_time(struct job *job)
{
	struct timespec now;

	fio_gettime(&now, NULL);
	for (unsigned int i = 0; i < job->uncommitted_count; i++) {
		job->uncommitted[i]->issue_time = now;
		io_u_queued(job->td, job->uncommitted[i]);
	}
	if (job->td->o.read_iolog_file)
		job->td->last_issue = now;
}

OUT_OF_LINE int commit(struct job *job)
{
	nvfio_queue_commit(job->queue);
	if (job->stamps_issue_time)
		stamp_issue_time(job);
	io_u_mark_submit(job->td, job->uncommitted_count);
	job->uncommitted_count = 0;
	return 0;
}

/* fio also calls this before every wait, mostly with nothing new. */
int io_commit(struct thread_data *td)
{
	struct job *job = td->io_ops_data;

	return job->uncommitted_count ? commit(job) : 0;
}

/* fio gives a timeout only with a `min` of 0. */
int io_reap(struct thread_data *td, unsigned int min, unsigned int max,
	    const struct timespec *timeout)
{
	struct job *job = td->io_ops_data;

	(void)timeout;
	return nvfio_queue_reap(job->queue, min, max, job->events);
}

inline struct io_u *io_event(struct thread_data *td, int index)
{
	struct job *job = td->io_ops_data;
	const NvfioEvent *event = &job->events[index];
	struct io_u *io_u = td->io_u_all.io_us[event->tag];

	return fio_unlikely(event->error) ? fail_io(td, io_u, event->error) : io_u;
}

/* For a job that walks over a span and does not verify. */
struct io_u *io_event_and_move(struct thread_data *td, int index)
{
	return move_buffer(td->io_ops_data, io_event(td, index));
}
