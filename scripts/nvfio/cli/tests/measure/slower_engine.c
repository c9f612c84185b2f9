/* The engine at ENGINE, with exactly 50 more instructions for each I/O. */
#include <dlfcn.h>

#include "fio.h"

static struct ioengine_ops slower;
static enum fio_q_status (*real_queue)(struct thread_data *, struct io_u *);

/* The jump at the end is the fiftieth. */
static enum fio_q_status queue(struct thread_data *td, struct io_u *io_u)
{
	__asm__ volatile(".rept 49\n nop\n .endr");
	return real_queue(td, io_u);
}

void get_ioengine(struct ioengine_ops **ops)
{
	void (*get_real)(struct ioengine_ops **) = dlsym(dlopen(ENGINE, RTLD_NOW), "get_ioengine");

	get_real(ops);
	slower = **ops;
	real_queue = slower.queue;
	slower.queue = queue;
	*ops = &slower;
}
