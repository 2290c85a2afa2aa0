/* An OMPT tool that counts the runtime's own events, and prints each count under its name in the tree. */
#include <omp-tools.h>
#include <stdio.h>
#include <string.h>

static struct {
	const char *name;
	int count;
} counts[] = {
	{ "ompt_parallel" }, { "ompt_implicit_task" }, { "ompt_work_loop" }, { "ompt_work_sections" },
	{ "ompt_work_single_executor" }, { "ompt_work_single_other" }, { "ompt_work_taskloop" }, { "ompt_master" },
	{ "ompt_sync_region_barrier_explicit" }, { "ompt_sync_region_barrier_implicit" }, { "ompt_sync_region_taskwait" },
	{ "ompt_mutex_critical" }, { "ompt_mutex_lock" }, { "ompt_explicit_task" }, { NULL },
};

static void count(int is_counted, const char *name)
{
	for (int i = 0; is_counted && counts[i].name; i++)
		if (!strcmp(counts[i].name, name))
			__atomic_fetch_add(&counts[i].count, 1, __ATOMIC_RELAXED);
}

static void on_parallel(ompt_data_t *task, const ompt_frame_t *frame, ompt_data_t *region, unsigned threads, int flags, const void *site)
{
	count(1, "ompt_parallel");
}

static void on_implicit_task(ompt_scope_endpoint_t end, ompt_data_t *region, ompt_data_t *task, unsigned threads, unsigned index, int flags)
{
	count(end == ompt_scope_begin && !(flags & ompt_task_initial), "ompt_implicit_task");
}

static void on_work(ompt_work_t kind, ompt_scope_endpoint_t end, ompt_data_t *region, ompt_data_t *task, uint64_t size, const void *site)
{
	if (end != ompt_scope_begin)
		return;
	/* OpenMP 5.2 numbers the loops of each schedule from 10. */
	count(kind == ompt_work_loop || kind >= 10, "ompt_work_loop");
	count(kind == ompt_work_sections, "ompt_work_sections");
	count(kind == ompt_work_single_executor, "ompt_work_single_executor");
	count(kind == ompt_work_single_other, "ompt_work_single_other");
	count(kind == ompt_work_taskloop, "ompt_work_taskloop");
}

static void on_masked(ompt_scope_endpoint_t end, ompt_data_t *region, ompt_data_t *task, const void *site)
{
	count(end == ompt_scope_begin, "ompt_master");
}

static void on_sync(ompt_sync_region_t kind, ompt_scope_endpoint_t end, ompt_data_t *region, ompt_data_t *task, const void *site)
{
	if (end != ompt_scope_begin)
		return;
	count(kind == ompt_sync_region_barrier_explicit, "ompt_sync_region_barrier_explicit");
	/* OpenMP 5.1 split the implicit barrier, 2, into 8 and 9. */
	count(kind == 2 || kind == 8 || kind == 9, "ompt_sync_region_barrier_implicit");
	count(kind == ompt_sync_region_taskwait, "ompt_sync_region_taskwait");
}

static void on_acquired(ompt_mutex_t kind, ompt_wait_id_t id, const void *site)
{
	count(kind == ompt_mutex_critical, "ompt_mutex_critical");
	count(kind == ompt_mutex_lock, "ompt_mutex_lock");
}

static void on_schedule(ompt_data_t *prior, ompt_task_status_t status, ompt_data_t *next)
{
	count(status == ompt_task_complete, "ompt_explicit_task");
}

static int initialize(ompt_function_lookup_t lookup, int device, ompt_data_t *data)
{
	ompt_set_callback_t set = (ompt_set_callback_t)lookup("ompt_set_callback");

	set(ompt_callback_parallel_begin, (ompt_callback_t)on_parallel);
	set(ompt_callback_implicit_task, (ompt_callback_t)on_implicit_task);
	set(ompt_callback_work, (ompt_callback_t)on_work);
	set(ompt_callback_masked, (ompt_callback_t)on_masked);
	set(ompt_callback_sync_region, (ompt_callback_t)on_sync);
	set(ompt_callback_mutex_acquired, (ompt_callback_t)on_acquired);
	set(ompt_callback_task_schedule, (ompt_callback_t)on_schedule);
	return 1;
}

static void finalize(ompt_data_t *data)
{
	for (int i = 0; counts[i].name; i++)
		printf("%s %d\n", counts[i].name, counts[i].count);
}

ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime)
{
	static ompt_start_tool_result_t tool = { initialize, finalize };

	return &tool;
}
