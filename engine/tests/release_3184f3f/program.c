/* Calls every function in the nvfio.h beside it, on the simulator. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "nvfio.h"

#define DEPTH 2
#define LEN (12 << 10)
#define SHIFT 512
#define EXPECT(holds) ((holds) ? (void)0 : (printf("line %d: %s\n", __LINE__, #holds), exit(1)))

static char last_error[1024];
static int context, notices, fills;

static void say(bool is_error, const char *message)
{
	if (is_error)
		snprintf(last_error, sizeof(last_error), "%s", message);
	else
		notices++;
}

static uint32_t state_of(void *job)
{
	EXPECT(job == &context);
	return NVFIO_JOB_STATE_LAUNCHED;
}

static void fill(void *job, uint8_t *buffer, size_t len)
{
	EXPECT(job == &context && len == LEN);
	memset(buffer, 'f', len);
	fills++;
}

static NvfioRun *describe(const char *fio_option, uint64_t length)
{
	const NvfioWorkload workload = { LEN, SHIFT, 1, DEPTH, true, true, true, true };
	NvfioRun *run = nvfio_run_new(say, state_of, fill);

	EXPECT(nvfio_run_add_job(run, "job", 1, 0, &context) == 0);
	nvfio_job_add_file(run, 0, "sim/1");
	nvfio_job_add_file(run, 0, "sim/2");
	nvfio_job_set_option(run, 0, "dma_span", "96k");
	nvfio_job_set_workload(run, 0, &workload);
	nvfio_job_add_length(run, 0, "length", length);
	nvfio_job_uses_fio_option(run, 0, fio_option);
	return run;
}

static void expect_refusal(NvfioRun *run, const char *words)
{
	EXPECT(nvfio_run_prepare(run) && strstr(last_error, words));
	nvfio_run_free(run);
}

static int one(NvfioQueue *queue, NvfioOperation operation, uint64_t offset)
{
	NvfioEvent events[DEPTH];

	EXPECT(!nvfio_queue_submit(queue, 1, operation, 1, offset, LEN));
	nvfio_queue_commit(queue);
	EXPECT(nvfio_queue_reap(queue, 1, DEPTH, events) == 1 && events[0].tag == 1);
	return events[0].error;
}

int main(void)
{
	NvfioRun *run = describe("thread", 4096);
	NvfioQueue *queue;
	uint8_t *buffer;

	EXPECT(!strcmp(nvfio_option_name(0), "dma_mode") && nvfio_option_help(0));
	EXPECT(!nvfio_option_name(1000) && !nvfio_option_help(1000));
	expect_refusal(describe("iomem", 4096), "iomem");
	expect_refusal(describe("thread", 512), "length");

	EXPECT(!nvfio_run_prepare(run) && nvfio_job_file_size(run, 0, 1) == 1 << 30);
	EXPECT(!nvfio_job_check_range(run, 0, 1, 4096, 1 << 30));
	EXPECT(nvfio_job_check_range(run, 0, 1, 512, 8192));
	EXPECT((queue = nvfio_job_start(run, 0)) && notices == 1 && fills == 8);
	EXPECT(nvfio_queue_walks(queue));
	EXPECT(nvfio_queue_buffer(queue, 1) == nvfio_queue_memory(queue) + SHIFT + LEN);

	nvfio_queue_buffer(queue, 1)[LEN - 1] = 'w';
	EXPECT(!one(queue, NVFIO_OPERATION_WRITE, 0));
	EXPECT(!one(queue, NVFIO_OPERATION_FLUSH, 0) && !one(queue, NVFIO_OPERATION_FLUSH_DATA, 0));
	buffer = nvfio_queue_next_buffer(queue, 1);
	EXPECT(buffer == nvfio_queue_memory(queue) + SHIFT + 2 * LEN && buffer[LEN - 1] == 'f');
	EXPECT(!one(queue, NVFIO_OPERATION_READ, 0) && buffer[0] == 'f' && buffer[LEN - 1] == 'w');
	EXPECT(!one(queue, NVFIO_OPERATION_TRIM, 0));
	EXPECT(!one(queue, NVFIO_OPERATION_READ, 0) && !buffer[0] && !buffer[LEN - 1]);

	EXPECT(one(queue, NVFIO_OPERATION_READ, 1 << 30) == EIO && strstr(last_error, "Out of Range"));
	EXPECT(nvfio_queue_submit(queue, 0, NVFIO_OPERATION_READ, 1, 512, LEN) == EINVAL);
	EXPECT(nvfio_queue_submit(queue, 0, 1000, 1, 0, LEN) == EINVAL);

	EXPECT(!nvfio_job_finish(run, 0, queue) && !nvfio_run_release(run));
	nvfio_run_free(run);
	puts("all is well");
	return 0;
}
