// Usage: exits MODE. Leaves the functions named traced_* in every way but a plain return, a known
// number of times, and prints what it computed.
#include <csetjmp>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdexcept>
#include <string>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "burn.h"

#define TRACED extern "C" FRAME
// A function that the compiler is free to end with a jump.
#define JUMPS extern "C" __attribute__((noipa))

static const int ROUNDS = 50;
static long total;

struct Cleanup {
	~Cleanup()
	{
		total += 1000;
	}
};

TRACED long traced_leaf(long n)
{
	// Four registers to save make it start with a push.
	__asm__ volatile("" ::: "rbx", "rbp", "r12", "r13");
	return n * n;
}

TRACED void traced_throw(int round)
{
	Cleanup cleanup;

	total += traced_leaf(round);
	if (round % 2)
		throw std::runtime_error("odd");
}

// After a catch, the next traced call is deeper in the stack than the one that threw.
static FRAME void from_deeper(int round)
{
	volatile char room[512] = {};

	total += traced_leaf(round + room[0]);
}

static jmp_buf landing;

TRACED void traced_longjmp(int round)
{
	if (round % 2)
		longjmp(landing, 1);
	total += round;
}

static ucontext_t main_context, coroutine;

TRACED void traced_yield(void)
{
	total += traced_leaf(3);
	swapcontext(&coroutine, &main_context);
}

TRACED void traced_resume(void)
{
	swapcontext(&main_context, &coroutine);
}

static void run_coroutine(void)
{
	for (int i = 0; i < ROUNDS; i++)
		traced_yield();
}

static volatile bool is_blocked;

TRACED void traced_block(void)
{
	Cleanup cleanup;

	is_blocked = true;
	for (;;)
		pause();
}

static void *cancelled_thread(void *)
{
	Cleanup cleanup;

	traced_block();
	return nullptr;
}

TRACED long traced_recurse(int depth)
{
	return depth > 1 ? traced_recurse(depth - 1) + depth : 1;
}

JUMPS long traced_tail_inner(long n)
{
	return n + 1;
}

JUMPS long traced_tail_direct(long n)
{
	return traced_tail_inner(n * 2);
}

JUMPS long traced_tail_indirect(long n, long (*next)(long))
{
	return n % 2 ? next(n) : n;
}

JUMPS long traced_switch(long n)
{
	switch (n % 7) {
	case 0: return n + total;
	case 1: return n * total;
	case 2: return n - total;
	case 3: return n ^ total;
	case 4: return n | total;
	case 5: return n & total;
	default: return 9;
	}
}

// Only some compilers emit a conditional tail call.
extern "C" long traced_tail_conditional(long n, long (*next)(long));
__asm__(".text\n.globl traced_tail_conditional\n.type traced_tail_conditional, @function\n"
	"traced_tail_conditional:\n.cfi_startproc\n"
	"test $1, %dil\n jne traced_tail_indirect\n mov %rdi, %rax\n ret\n"
	".cfi_endproc\n.size traced_tail_conditional, . - traced_tail_conditional\n");

TRACED void traced_fork(void)
{
	int status;

	if (fork() == 0)
		return (void)(total = -1);
	wait(&status);
	total += WEXITSTATUS(status);
}

TRACED void traced_exec(char *self)
{
	execl(self, self, "leaf", nullptr);
}

// Any system call but the few that this program needs kills it.
static void enter_sandbox(void)
{
#define ALLOW(name) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##name, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)
	sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
		ALLOW(write), ALLOW(exit_group), BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
	};
	sock_fprog program = { sizeof(filter) / sizeof(*filter), filter };

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
		exit(3);
}

int main(int, char **argv)
{
	static char stack[1 << 16], output[256];
	static int i;
	std::string mode = argv[1];

	setvbuf(stdout, output, _IOFBF, sizeof(output));
	if (mode == "throw") {
		for (i = 0; i < ROUNDS; i++)
			try {
				traced_throw(i);
			} catch (const std::runtime_error &) {
				from_deeper(i);
			}
	} else if (mode == "longjmp") {
		for (i = 0; i < ROUNDS; i++)
			if (!setjmp(landing))
				traced_longjmp(i);
	} else if (mode == "swapcontext") {
		getcontext(&coroutine);
		coroutine.uc_stack = { stack, 0, sizeof(stack) };
		coroutine.uc_link = &main_context;
		makecontext(&coroutine, run_coroutine, 0);
		for (i = 0; i <= ROUNDS; i++)
			traced_resume();
	} else if (mode == "cancel") {
		for (i = 0; i < 5; i++) {
			pthread_t thread;

			is_blocked = false;
			pthread_create(&thread, nullptr, cancelled_thread, nullptr);
			while (!is_blocked)
				usleep(100);
			pthread_cancel(thread);
			pthread_join(thread, nullptr);
		}
	} else if (mode == "recurse") {
		total = traced_recurse(500);
	} else if (mode == "tail") {
		for (i = 0; i < ROUNDS; i++)
			total = (traced_tail_direct(i) + traced_tail_conditional(i, traced_tail_inner) + traced_switch(i)) % 1000;
	} else if (mode == "fork") {
		for (i = 0; i < 5 && total >= 0; i++)
			traced_fork();
		if (total < 0)
			_exit(traced_leaf(2));
	} else if (mode == "exec") {
		traced_exec(argv[0]);
	} else {
		if (mode == "seccomp")
			enter_sandbox();
		// A stale copy of a pointer on the stack hides its block, but not all of these.
		for (i = 0; mode == "leak" && i < ROUNDS; i++)
			total = strlen(strdup(argv[1]));
		for (i = 0; i < ROUNDS; i++)
			total += traced_leaf(i);
	}
	printf("%s: %ld\n", argv[1], total);
	return 40 + total % 7;
}
