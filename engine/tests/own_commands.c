/*
 * Sends commands of its own through the C ABI. It overwrites the blocks 3 to 26.
 * Usage: own_commands FILE [MODE], for a namespace with 512-byte blocks.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "nvfio.h"

#define EXPECT(condition)                                                  \
	do {                                                               \
		if (!(condition)) {                                        \
			printf("line %d: not %s\n", __LINE__, #condition); \
			exit(1);                                           \
		}                                                          \
	} while (0)

enum { WRITE = 0x01, READ = 0x02 };
enum { GET_LOG_PAGE = 0x02, IDENTIFY = 0x06, FORMAT_NVM = 0x80, VENDOR_SPECIFIC = 0xfe };
enum { INVALID_OPCODE = 0x01, LBA_OUT_OF_RANGE = 0x80 };
enum { BLOCKS = 24 };

static NvfioCommand command(uint8_t opcode, uint32_t dword10, void *data, size_t len)
{
	return (NvfioCommand){
		.size = sizeof(NvfioCommand),
		.opcode = opcode,
		.dwords = { dword10 },
		.data = data,
		.data_len = len,
	};
}

static void send_admin_commands(NvfioRun *run, uint32_t job)
{
	char page[4096];
	NvfioCommand it = command(IDENTIFY, 1, page, sizeof(page));
	int status;

	EXPECT(!nvfio_job_admin_command(run, job, 0, &it));
	printf("%.40s\n", page + 24);

	/* The health log has 128 dwords. One more than the buffer holds is not asked for. */
	it = command(GET_LOG_PAGE, 0x02 | 127 << 16, page, 512);
	it.nsid = UINT32_MAX;
	EXPECT(!nvfio_job_admin_command(run, job, 0, &it));
	it.data_len -= 4;
	EXPECT(nvfio_job_admin_command(run, job, 0, &it) == -1);

	it = command(FORMAT_NVM, 0, NULL, 0);
	EXPECT(nvfio_job_admin_command(run, job, 0, &it) == -1);
	it = command(VENDOR_SPECIFIC, 0, page, sizeof(page));
	status = nvfio_job_admin_command(run, job, 0, &it);
	EXPECT(status == INVALID_OPCODE || status == -1);
}

static void send_io_commands(NvfioRun *run, uint32_t job)
{
	static char written[BLOCKS * 512], read[sizeof(written)], metadata[BLOCKS * 64];
	NvfioCommand it = command(WRITE, 3, written, sizeof(written));

	memset(written, 'n', sizeof(written));
	it.dwords[2] = BLOCKS - 1;
	it.metadata = metadata;
	it.metadata_len = sizeof(metadata);
	EXPECT(!nvfio_job_io_command(run, job, 0, &it));
	it.opcode = READ;
	it.data = read;
	EXPECT(!nvfio_job_io_command(run, job, 0, &it) && !memcmp(written, read, sizeof(read)));
	it.dwords[1] = 1;
	EXPECT(nvfio_job_io_command(run, job, 0, &it) == LBA_OUT_OF_RANGE);
	it.dwords[2] = BLOCKS;
	EXPECT(nvfio_job_io_command(run, job, 0, &it) == -1);
	it.size = 0;
	EXPECT(nvfio_job_io_command(run, job, 0, &it) == -1);
}

int main(int argc, char **argv)
{
	NvfioRun *run = nvfio_run_new(NULL, NULL, NULL);
	uint32_t job = nvfio_run_add_job(run, "own", 1, 0, NULL);

	EXPECT(argc > 1);
	nvfio_job_add_file(run, job, argv[1]);
	if (argc > 2)
		nvfio_job_set_option(run, job, "dma_mode", argv[2]);
	nvfio_job_set_workload(run, job, &(NvfioWorkload){ .depth = 1 });
	EXPECT(!nvfio_run_prepare(run) && nvfio_job_block_size(run, job, 0) == 512);
	send_admin_commands(run, job);
	send_io_commands(run, job);
	nvfio_run_free(run);
	puts("all is well");
	return 0;
}
