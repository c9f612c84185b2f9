/*
 * Uses the C ABI without fio: writes a pattern and reads it back. It then reads on, and checks
 * that this steady state makes no allocation and no system call.
 *
 * Usage: without_fio FILE [OPTION VALUE]...
 */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "nvfio.h"

#define DEPTH 8
#define LARGEST_IO (16 << 10)
#define STEADY_IOS 5000

#define CHECK(condition)                                                    \
	do {                                                                \
		if (!(condition)) {                                         \
			fprintf(stderr, "line %d: %s\n", __LINE__, #condition); \
			exit(1);                                            \
		}                                                           \
	} while (0)

static volatile int allocations, system_calls;
static volatile char dispatch = SYSCALL_DISPATCH_FILTER_ALLOW;

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);

void *malloc(size_t size)
{
	allocations++;
	return __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
	allocations++;
	return __libc_calloc(count, size);
}

void *realloc(void *old, size_t size)
{
	allocations++;
	return __libc_realloc(old, size);
}

static void on_system_call(int signal)
{
	(void)signal;
	dispatch = SYSCALL_DISPATCH_FILTER_ALLOW;
	system_calls++;
}

static void run_on_every_tag(NvfioQueue *queue, NvfioOperation operation, size_t len)
{
	NvfioEvent events[DEPTH];

	for (uint32_t tag = 0; tag < DEPTH; tag++)
		CHECK(!nvfio_queue_submit(queue, tag, operation, 0, tag * LARGEST_IO, len));
	nvfio_queue_commit(queue);
	CHECK(nvfio_queue_reap(queue, DEPTH, DEPTH, events) == DEPTH);
	for (int i = 0; i < DEPTH; i++)
		CHECK(!events[i].error);
}

static void check_round_trip(NvfioQueue *queue)
{
	for (uint32_t tag = 0; tag < DEPTH; tag++)
		memset(nvfio_queue_buffer(queue, tag), 'a' + tag, LARGEST_IO);
	run_on_every_tag(queue, NVFIO_OPERATION_WRITE, LARGEST_IO);
	run_on_every_tag(queue, NVFIO_OPERATION_FLUSH, 0);
	for (uint32_t tag = 0; tag < DEPTH; tag++)
		memset(nvfio_queue_next_buffer(queue, tag), 0, LARGEST_IO);
	run_on_every_tag(queue, NVFIO_OPERATION_READ, LARGEST_IO);
	for (uint32_t tag = 0; tag < DEPTH; tag++)
		for (size_t i = 0; i < LARGEST_IO; i++)
			CHECK(nvfio_queue_buffer(queue, tag)[i] == 'a' + tag);
}

static void check_steady_state(NvfioQueue *queue)
{
	signal(SIGSYS, on_system_call);
	CHECK(!prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, 0, 0, &dispatch));
	allocations = 0;
	dispatch = SYSCALL_DISPATCH_FILTER_BLOCK;
	for (int round = 0; round < STEADY_IOS / DEPTH; round++) {
		nvfio_queue_next_buffer(queue, round % DEPTH);
		run_on_every_tag(queue, NVFIO_OPERATION_READ, round % 2 ? 4096 : LARGEST_IO);
	}
	CHECK(allocations == 0 && system_calls == 0);

	/* Both counters do count. */
	getppid();
	free(strdup(nvfio_option_name(0)));
	CHECK(allocations == 1 && system_calls == 1);
}

int main(int argc, char **argv)
{
	const NvfioWorkload workload = {
		.depth = DEPTH, .largest_io = LARGEST_IO, .reads = true, .writes = true
	};
	NvfioRun *run = nvfio_run_new(NULL, NULL, NULL);
	uint32_t job = nvfio_run_add_job(run, "without-fio", 1, 0, NULL);
	NvfioQueue *queue;
	NvfioEvent event;

	CHECK(argc >= 2);
	nvfio_job_add_file(run, job, argv[1]);
	for (int i = 2; i + 1 < argc; i += 2)
		nvfio_job_set_option(run, job, argv[i], argv[i + 1]);
	nvfio_job_set_workload(run, job, &workload);
	CHECK(!nvfio_run_prepare(run));
	CHECK(nvfio_job_file_size(run, job, 0) >= DEPTH * LARGEST_IO);
	CHECK((queue = nvfio_job_start(run, job)));

	check_round_trip(queue);
	check_steady_state(queue);

	/* Misuse is an error, or nothing: it neither hangs nor unwinds into us. */
	CHECK(nvfio_queue_reap(queue, 1, 1, &event) == 0);
	CHECK(nvfio_queue_submit(queue, DEPTH, NVFIO_OPERATION_READ, 0, 0, 4096));
	CHECK(!nvfio_queue_buffer(queue, DEPTH));

	CHECK(!nvfio_job_finish(run, job, queue));
	nvfio_run_free(run);
	puts("all is well");
	return 0;
}
