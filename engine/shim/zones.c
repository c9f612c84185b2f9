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

	*zoning = (NvfioZoning){ 0 };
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

/* fio has NVMe's codes for a zone's state. */
static enum zbd_zone_cond condition(uint32_t state)
{
	/* It keeps its writes off a zone only if that is offline. */
	if (state == ZBD_ZONE_COND_READONLY)
		return ZBD_ZONE_COND_OFFLINE;
#ifndef HAVE_GET_MAX_ACTIVE_ZONES
	/* It would erase the open zones beyond its limits, even to read them: see zones_resume(). */
	if (state == ZBD_ZONE_COND_IMP_OPEN || state == ZBD_ZONE_COND_EXP_OPEN)
		return ZBD_ZONE_COND_CLOSED;
#endif
	return state;
}

static void take_zone(void *context, const NvfioZone *zone)
{
	struct report *report = context;

	*report->next++ = (struct zbd_zone){
		.start = zone->start,
		.wp = zone->write_pointer,
		.len = report->zone_size,
		.capacity = zone->capacity,
		.type = ZBD_ZONE_TYPE_SWR,
		.cond = condition(zone->state),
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

	/* fio empties the zones of a job that writes and verifies, even under verify_only. */
	if (is_dry_run(td))
		return 0;
	return outcome(nvfio_job_reset_zones(job->run, job->number, file->engine_pos, offset, len));
}

int zones_finish(struct thread_data *td, struct fio_file *file, uint64_t offset, uint64_t len)
{
	struct job *job = td->io_ops_data;

	return outcome(nvfio_job_finish_zones(job->run, job->number, file->engine_pos, offset, len));
}

/*
 * Has a job fill its partly written zones before it opens others. The controller's reset has closed
 * them, but they still count against the drive's limit on active zones, which fio knows from 3.36 on.
 */
void zones_resume(struct thread_data *td)
{
#ifndef HAVE_GET_MAX_ACTIVE_ZONES
	for (unsigned int i = 0; i < td->files_index && td_write(td); i++) {
		const struct fio_file *file = td->files[i];
		struct zoned_block_device_info *zbd = file->zbd_info;

		for (uint32_t n = file->min_zone; zbd && n < file->max_zone; n++) {
			struct fio_zone_info *zone = &zbd->zone_info[n];

			pthread_mutex_lock(&zone->mutex);
			pthread_mutex_lock(&zbd->mutex);
			if (!zone->open && zone->cond == ZBD_ZONE_COND_CLOSED && zone->wp > zone->start &&
			    zone->wp < zone->start + zone->capacity &&
			    zbd->num_open_zones < zbd->max_open_zones &&
			    td->num_open_zones < (td->o.job_max_open_zones ?: UINT_MAX)) {
				zbd->open_zones[zbd->num_open_zones++] = n;
				td->num_open_zones++;
				zone->open = 1;
			}
			pthread_mutex_unlock(&zbd->mutex);
			pthread_mutex_unlock(&zone->mutex);
		}
	}
#endif
	(void)td;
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
