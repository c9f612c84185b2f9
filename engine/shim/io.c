/* The I/O path. An io_u's index is its tag. */
#include "shim.h"

static void move_buffer(struct job *job, struct io_u *io_u)
{
	io_u->xfer_buf = io_u->buf = nvfio_queue_next_buffer(job->queue, io_u->index);
	io_u->buf_filled_len = 0;
}

int io_prep(struct thread_data *td, struct io_u *io_u)
{
	struct job *job = td->io_ops_data;

	if (job->moves_in_prep && ddir_rw(io_u->ddir))
		move_buffer(job, io_u);
	return 0;
}

/* fio drops the error of a flush. */
static void fail_io(struct thread_data *td, struct io_u *io_u, int error)
{
	io_u->error = error;
	if (ddir_sync(io_u->ddir))
		td_verror(td, error, "flush");
}

_Static_assert((int)DDIR_READ == NVFIO_OPERATION_READ && (int)DDIR_WRITE == NVFIO_OPERATION_WRITE &&
		       (int)DDIR_TRIM == NVFIO_OPERATION_TRIM && (int)DDIR_SYNC == NVFIO_OPERATION_FLUSH,
	       "fio's directions are passed on as they are");

enum fio_q_status io_queue(struct thread_data *td, struct io_u *io_u)
{
	struct job *job = td->io_ops_data;
	uint32_t operation = io_u->ddir == DDIR_DATASYNC ? DDIR_SYNC : io_u->ddir;
	int error = nvfio_queue_submit(job->queue, io_u->index, operation, io_u->file->fileno,
				       io_u->offset, io_u->xfer_buflen);

	if (fio_unlikely(error)) {
		fail_io(td, io_u, error);
		return FIO_Q_COMPLETED;
	}
	job->uncommitted[job->uncommitted_count++] = io_u;
	return FIO_Q_QUEUED;
}

/* As under io_uring, submission ends and completion latency begins once the I/O is handed over. */
static void stamp_issue_time(struct thread_data *td, struct job *job)
{
	struct timespec now;

	fio_gettime(&now, NULL);
	for (unsigned int i = 0; i < job->uncommitted_count; i++) {
		job->uncommitted[i]->issue_time = now;
		io_u_queued(td, job->uncommitted[i]);
	}
	if (td->o.read_iolog_file)
		td->last_issue = now;
}

int io_commit(struct thread_data *td)
{
	struct job *job = td->io_ops_data;

	if (!job->uncommitted_count)
		return 0;
	nvfio_queue_commit(job->queue);
	if (job->stamps_issue_time)
		stamp_issue_time(td, job);
	io_u_mark_submit(td, job->uncommitted_count);
	job->uncommitted_count = 0;
	return 0;
}

/* fio gives a timeout only with a `min` of 0. */
int io_getevents(struct thread_data *td, unsigned int min, unsigned int max,
		 const struct timespec *timeout)
{
	struct job *job = td->io_ops_data;

	(void)timeout;
	return nvfio_queue_reap(job->queue, min, max, job->events);
}

struct io_u *io_event(struct thread_data *td, int index)
{
	struct job *job = td->io_ops_data;
	const NvfioEvent *event = &job->events[index];
	struct io_u *io_u = td->io_u_all.io_us[event->tag];

	if (fio_unlikely(event->error))
		fail_io(td, io_u, event->error);
	if (job->moves_on_completion && ddir_rw(io_u->ddir))
		move_buffer(job, io_u);
	return io_u;
}
