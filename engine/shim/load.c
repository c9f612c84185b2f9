/* What fio finds when it loads the plugin, and the check that it is the right fio. */
#include "shim.h"

#define OPTION_IS_AT(name, field) option_is_at(name, offsetof(struct thread_options, field))

static struct fio_option options[MOST_OPTIONS + 1];

/* There is no file behind a name, so there is nothing to open, close or delete. */
static int no_file(struct thread_data *td, struct fio_file *file)
{
	(void)td;
	(void)file;
	return 0;
}

static struct ioengine_ops engine = {
	.name = "nvfio",
	.version = FIO_IOOPS_VERSION,
	.flags = FIO_DISKLESSIO | FIO_RAWIO | FIO_NOEXTEND | FIO_NODISKUTIL | FIO_MEMALIGN
#ifdef HAVE_SETS_ISSUE_TIME
		| FIO_ASYNCIO_SETS_ISSUE_TIME
#endif
#ifdef HAVE_MULTI_RANGE_TRIM
		| FIO_MULTI_RANGE_TRIM
#endif
	,
	.setup = job_setup,
	.init = job_init,
	.iomem_alloc = job_iomem_alloc,
	.post_init = job_post_init,
	.cleanup = job_cleanup,
	.open_file = no_file,
	.close_file = no_file,
	.unlink_file = no_file,
	.queue = io_queue_and_commit,
	.commit = io_commit_nothing,
	.getevents = io_reap,
	.event = io_event,
	.get_zoned_model = zones_model,
	.report_zones = zones_report,
	.reset_wp = zones_reset,
	.get_max_open_zones = zones_most_open,
#ifdef HAVE_GET_MAX_ACTIVE_ZONES
	.get_max_active_zones = zones_most_active,
#endif
#ifdef HAVE_FINISH_ZONE
	.finish_zone = zones_finish,
#endif
#ifdef HAVE_FDP_FETCH_RUHS
	.fdp_fetch_ruhs = placement_ids,
#endif
	.options = options,
	.option_struct_size = sizeof(struct engine_options),
};

static bool option_is_at(const char *name, size_t offset)
{
	const struct fio_option *option = find_option_c(fio_options, name);

	return option && option->off1 == offset;
}

/* fio's own check is not enough: releases with different structures share an interface version. */
static bool is_the_right_fio(void)
{
	return !strcmp(fio_version_string, BUILT_FOR) &&
	       OPTION_IS_AT("iodepth", iodepth) && OPTION_IS_AT("thread", use_thread) &&
	       OPTION_IS_AT("stonewall", stonewall) && OPTION_IS_AT("flow", flow) &&
	       can_walk_jobs();
}

/* All are strings: fio's parser would misread sizes and times, and Rust's says what is wrong. */
static void declare_options(void)
{
	for (size_t i = 0; i < MOST_OPTIONS && nvfio_option_name(i); i++) {
		options[i].name = options[i].lname = nvfio_option_name(i);
		options[i].help = nvfio_option_help(i);
		options[i].type = FIO_OPT_STR_STORE;
		options[i].off1 = offsetof(struct engine_options, values) + i * sizeof(char *);
		options[i].category = FIO_OPT_C_ENGINE;
		options[i].group = FIO_OPT_G_INVALID;
	}
}

void get_ioengine(struct ioengine_ops **ops)
{
	*ops = NULL;
	if (!is_the_right_fio()) {
		fprintf(stderr,
			"nvfio: this plugin was built for %s, and this is another fio build (%s).\n"
			"       Rebuild it: FIO=/path/to/this/fio scripts/build, or "
			"FIO_SRC=/its/source scripts/build\n"
			"       Or run the fio that `nvfio fio-path` names.\n",
			BUILT_FOR, fio_version_string);
		return;
	}
	declare_options();
	*ops = &engine;
}
