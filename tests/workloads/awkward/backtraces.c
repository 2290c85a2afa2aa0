/* Steps that look at the program's own stack, as loggers and crash handlers do. */
#include "awkward.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <unwind.h>

enum { MOST_FRAMES = 100 };

/* As an offset in its file, which is the same in every run. */
static void print_address(void *address)
{
	Dl_info place;

	if (dladdr(address, &place))
		printf(" %s+%#tx", basename(place.dli_fname), (char *)address - (char *)place.dli_fbase);
	else
		printf(" %s", address ? "(in no file)" : "(null)");
}

static _Unwind_Reason_Code print_frame(struct _Unwind_Context *context, void *frames)
{
	print_address((void *)_Unwind_GetIP(context));
	return ++*(int *)frames < MOST_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

FRAME void print_backtrace(void)
{
	void *addresses[MOST_FRAMES];
	int frames = backtrace(addresses, MOST_FRAMES);

	printf("backtrace:");
	for (int frame = 0; frame < frames; frame++)
		print_address(addresses[frame]);
	printf("\n_Unwind_Backtrace:");
	_Unwind_Backtrace(print_frame, &(int){0});
	printf("\n");
}

/* A region's body may end by jumping here, and the return address is then the body's own. */
static FRAME void print_caller_and_backtrace(void)
{
	printf("return address:");
	print_address(__builtin_return_address(0));
	printf("\n");
	call_runtime();
	print_backtrace();
}

/* The first run of a region may have no probes yet, so there are at least two. */
STEP(backtraces)
{
	for (int round = 0; round <= size; round++)
		FOR_EACH_WAY(way) {
			printf("in %s\n", way->name);
			way->run(print_caller_and_backtrace);
		}
}

static FRAME void print_backtrace_of_signal(int signal)
{
	printf("handling %s\n", sigabbrev_np(signal));
	call_runtime();
	print_backtrace();
}

/* The handler is for this thread's next such signal only. */
static void handle_on_high_stack(int signal, void (*handler)(int))
{
	struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK | SA_RESETHAND};

	REQUIRE(!sigaltstack(&(stack_t){.ss_sp = high_stack, .ss_size = STACK_BYTES}, NULL));
	REQUIRE(!sigaction(signal, &action, NULL));
}

static FRAME void raise_signal(void)
{
	handle_on_high_stack(SIGUSR1, print_backtrace_of_signal);
	raise(SIGUSR1);
	REQUIRE(!sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL));
}

STEP(handlers_on_another_stack)
{
	for (int round = 0; round < size; round++)
		FOR_EACH_WAY(way)
			way->run(raise_signal);
}

static FRAME void report_crash(int signal)
{
	puts("crashed");
	print_backtrace();
}

/* The handler returns, and the same fault then kills the program. */
STEP(crash)
{
	handle_on_high_stack(SIGSEGV, report_crash);
	crash_in_runtime();
}
