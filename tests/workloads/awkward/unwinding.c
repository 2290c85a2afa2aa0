/* Steps that leave a callback other than by returning: across the traced call if the runtime allows it, or else within it. */
#include "awkward.h"

#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>

static const struct way *current;
static void (*leave)(void);
static int arrived, destroyed;

static FRAME void call_and_leave(void)
{
	call_runtime();
	leave();
}

static FRAME void go_in_and_leave(void)
{
	if (current->may_be_left)
		current->run(call_and_leave);
	else
		call_and_leave();
	puts("the callback returned");
}

/* `land` calls go_in_and_leave, and is where `leave` comes out. */
static void leave_each_way(int rounds, void (*land)(void))
{
	FOR_EACH_WAY(way) {
		current = way;
		arrived = destroyed = 0;
		for (int round = 0; round < rounds; round++) {
			if (way->may_be_left)
				land();
			else
				way->run(land);
			call_runtime();
		}
		printf("%s: arrived %d times, and ran %d destructors\n", way->name, arrived, destroyed);
	}
}

static FRAME void catch_in_plugin(void)
{
	void (*catch_exception)(void (*)(void), int *, int *) = from_plugin("catch_exception");

	catch_exception(go_in_and_leave, &arrived, &destroyed);
}

STEP(exceptions)
{
	leave = from_plugin("throw_exception");
	leave_each_way(size, catch_in_plugin);
}

static jmp_buf landing;

static FRAME void jump(void)
{
	longjmp(landing, 1);
}

static FRAME void set_landing(void)
{
	if (setjmp(landing))
		arrived++;
	else
		go_in_and_leave();
}

STEP(longjmps)
{
	leave = jump;
	leave_each_way(size, set_landing);
}

static sem_t is_about_to_block;
static int silent_pipe[2];

static FRAME void block(void)
{
	char byte;

	sem_post(&is_about_to_block);
	REQUIRE(read(silent_pipe[0], &byte, 1) == 1);
}

/* The plugin's frame has a destructor, which runs only if the stack can be unwound as far. */
static FRAME void *run_until_ended(void *unused)
{
	catch_in_plugin();
	return NULL;
}

static FRAME void cancel_a_thread(void)
{
	int (*cancel_thread)(pthread_t) = from_plugin("cancel_thread");
	pthread_t thread;
	void *result;

	REQUIRE(!pthread_create(&thread, NULL, run_until_ended, NULL));
	REQUIRE(!sem_wait(&is_about_to_block) && !cancel_thread(thread) && !pthread_join(thread, &result));
	arrived += result == PTHREAD_CANCELED;
}

STEP(cancellations)
{
	REQUIRE(!sem_init(&is_about_to_block, 0, 0) && !pipe(silent_pipe));
	leave = block;
	leave_each_way(size, cancel_a_thread);
	close(silent_pipe[0]);
	close(silent_pipe[1]);
}

static FRAME void exit_thread(void)
{
	pthread_exit(NULL);
}

static FRAME void run_thread_that_exits(void)
{
	run_on_new_thread(run_until_ended, NULL);
	arrived++;
}

STEP(thread_exits)
{
	leave = exit_thread;
	leave_each_way(size, run_thread_that_exits);
}
