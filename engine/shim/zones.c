/* fio's hooks for zones and for data placement. It calls most of them before the job starts. */
#include "shim.h"

/* fio's messages take the error from errno. */
static int outcome(int failed)
{
	if (!failed)
		return 0;
	errno = EIO;
	return -EIO;
}

static int get_zoning(struct thread_data *td, struct fio_file *file, NvfioZoning *zoning)
{
	struct job *job = td->io_ops_data;

	*zoning = (NvfioZoning){ .size = sizeof(*zoning) };
	return outcome(nvfio_job_zoning(job->run, job->number, file->engine_pos, zoning));
}

/* On a namespace without zones, fio keeps zones of its own. */
int zones_model(struct thread_data *td, struct fio_file *file, enum zbd_zoned_model *model)
{
	NvfioZoning zoning;
	int error = get_zoning(td, file, &zoning);

	*model = zoning.zone_size ? ZBD_HOST_MANAGED : ZBD_NONE;
	return error;
}

int zones_most_open(struct thread_data *td, struct fio_file *file, unsigned int *most)
{
	NvfioZoning zoning;
	int error = get_zoning(td, file, &zoning);

	/* An open zone is an active one too. */
	*most = zoning.most_open ? zoning.most_open : zoning.most_active;
	return error;
}

int zones_most_active(struct thread_data *td, struct fio_file *file, unsigned int *most)
{
	NvfioZoning zoning;
	int error = get_zoning(td, file, &zoning);

	*most = zoning.most_active;
	return error;
}

struct report {
	struct zbd_zone *next;
	uint64_t zone_size;
};

static void take_zone(void *context, const NvfioZone *zone)
{
	struct report *report = context;

	*report->next++ = (struct zbd_zone){
		.start = zone->start,
		.wp = zone->write_pointer,
		.len = report->zone_size,
		.capacity = zone->capacity,
		.type = ZBD_ZONE_TYPE_SWR,
		/* fio has NVMe's codes, but keeps its writes off a zone only if that is offline. */
		.cond = zone->state == ZBD_ZONE_COND_READONLY ? ZBD_ZONE_COND_OFFLINE : zone->state,
	};
}

int zones_report(struct thread_data *td, struct fio_file *file, uint64_t offset,
		 struct zbd_zone *zones, unsigned int most)
{
	struct job *job = td->io_ops_data;
	NvfioZoning zoning;
	int failed = get_zoning(td, file, &zoning);
	struct report report = { zones, zoning.zone_size };

	if (failed || nvfio_job_report_zones(job->run, job->number, file->engine_pos, offset, most,
					     take_zone, &report))
		return outcome(true);
	return report.next - zones;
}

int zones_reset(struct thread_data *td, struct fio_file *file, uint64_t offset, uint64_t len)
{
	struct job *job = td->io_ops_data;

	return outcome(nvfio_job_reset_zones(job->run, job->number, file->engine_pos, offset, len));
}

int zones_finish(struct thread_data *td, struct fio_file *file, uint64_t offset, uint64_t len)
{
	struct job *job = td->io_ops_data;

	return outcome(nvfio_job_finish_zones(job->run, job->number, file->engine_pos, offset, len));
}

#ifdef HAVE_FDP_FETCH_RUHS
int placement_ids(struct thread_data *td, struct fio_file *file, struct fio_ruhs_info *info)
{
	struct job *job = td->io_ops_data;
#if defined(FDP_MAX_RUHS) || !defined(STREAMS_DIR_DTYPE)
	/* Up to fio 3.37 there is one call, with this much room. Later ones ask for the count first. */
	size_t room = 128, most = room;
#else
	size_t room = info->nr_ruhs, most = UINT16_MAX;
#endif
	size_t count =
		nvfio_job_placement_ids(job->run, job->number, file->engine_pos, info->plis, room);

	info->nr_ruhs = min(count, most);
	return outcome(!count);
}
#endif
