/*
 * The floor: an external ioengine that does nothing, in the fewest instructions that fio's
 * asynchronous interface allows. What a job costs with it is fio's own.
 */
#include "fio.h"

struct stack {
	unsigned int queued;
	struct io_u *io_us[];
};

static int floor_setup(struct thread_data *td)
{
	for (unsigned int i = 0; i < td->files_index; i++)
		td->files[i]->real_file_size = 1ULL << 30;
	td->io_ops_data = calloc(1, sizeof(struct stack) + td->o.iodepth * sizeof(struct io_u *));
	return !td->io_ops_data;
}

static int floor_open_file(struct thread_data *td, struct fio_file *file)
{
	(void)td;
	(void)file;
	return 0;
}

static enum fio_q_status floor_queue(struct thread_data *td, struct io_u *io_u)
{
	struct stack *stack = td->io_ops_data;

	stack->io_us[stack->queued++] = io_u;
	return FIO_Q_QUEUED;
}

static int floor_commit(struct thread_data *td)
{
	(void)td;
	return 0;
}

static int floor_getevents(struct thread_data *td, unsigned int min, unsigned int max,
			   const struct timespec *timeout)
{
	struct stack *stack = td->io_ops_data;
	unsigned int events = stack->queued < max ? stack->queued : max;

	(void)min;
	(void)timeout;
	stack->queued -= events;
	return events;
}

static struct io_u *floor_event(struct thread_data *td, int index)
{
	struct stack *stack = td->io_ops_data;

	return stack->io_us[stack->queued + index];
}

struct ioengine_ops ioengine = {
	.name = "floor",
	.version = FIO_IOOPS_VERSION,
	.flags = FIO_DISKLESSIO | FIO_NOEXTEND | FIO_NODISKUTIL,
	.setup = floor_setup,
	.open_file = floor_open_file,
	.queue = floor_queue,
	.commit = floor_commit,
	.getevents = floor_getevents,
	.event = floor_event,
};
