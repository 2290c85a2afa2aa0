/* Usage: stacks MODE SECONDS. Each mode spends its time under a stack that is hard to walk. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#include "burn.h"

static double seconds;
static volatile int handled, sink;

FRAME void leaf(void)
{
	BURN(seconds);
}

FRAME void recurse(int depth)
{
	if (depth > 1)
		recurse(depth - 1);
	else
		leaf();
	sink++;
}

FRAME void variable_megabytes(int size)
{
	volatile char array[size];

	array[0] = 1;
	leaf();
	sink = array[0];
}

FRAME void fixed_megabytes(void)
{
	volatile char array[4 << 20];

	array[0] = 1;
	variable_megabytes(3 << 20);
	sink = array[0];
}

FRAME void on_signal(int number)
{
	leaf();
	handled = number;
}

FRAME void interrupted(int flags)
{
	stack_t stack = { .ss_sp = malloc(1 << 16), .ss_size = 1 << 16 };
	struct sigaction action = { .sa_handler = on_signal, .sa_flags = flags };
	struct itimerval soon = { .it_value.tv_usec = 5000 };

	sigaltstack(&stack, NULL);
	sigaction(SIGVTALRM, &action, NULL);
	setitimer(ITIMER_VIRTUAL, &soon, NULL);
	while (!handled)
		;
}

FRAME int compare(const void *a, const void *b)
{
	return *(const int *)a - *(const int *)b;
}

FRAME void sort_numbers(void)
{
	static int numbers[20000];

	for (int i = 0; i < 20000; i++)
		numbers[i] = rand() >> 1;
	FOR_CPU_SECONDS(seconds, 1)
		qsort(numbers, 20000, sizeof(int), compare);
}

FRAME void read_clock(void)
{
	struct timespec now;

	FOR_CPU_SECONDS(seconds, 10000)
		clock_gettime(CLOCK_MONOTONIC, &now);
}

FRAME void call_library(void)
{
	FOR_CPU_SECONDS(seconds, 100000)
		sink = labs(step_);
}

FRAME void read_zeros(void)
{
	static char buffer[1 << 20];
	int zeros = open("/dev/zero", O_RDONLY);

	FOR_CPU_SECONDS(seconds, 20)
		sink = read(zeros, buffer, sizeof(buffer));
}

FRAME void *thread_main(void *unused)
{
	leaf();
	return unused;
}

/* Alignment and a variable size together make gcc keep the caller's stack pointer in the frame. */
FRAME void realigned(int size)
{
	volatile char aligned[256] __attribute__((aligned(256))), variable[size];

	aligned[0] = variable[0] = 1;
	leaf();
	sink = aligned[0] + variable[0];
}

/* Like a BLAS kernel: no unwind rules, rbp used for data, and the stack realigned from rbx. */
void bare_assembly(void);
__asm__(".text\n.globl bare_assembly\n.type bare_assembly, @function\nbare_assembly:\n"
	"sub $24, %rsp\n mov %rbx, (%rsp)\n mov %rbp, 8(%rsp)\n"
	"mov %rsp, %rbx\n sub $1000, %rsp\n and $-64, %rsp\n xor %ebp, %ebp\n"
	"call leaf\n"
	"mov %rbx, %rsp\n mov (%rsp), %rbx\n mov 8(%rsp), %rbp\n add $24, %rsp\n ret\n"
	".size bare_assembly, . - bare_assembly\n");

/* Generated code that keeps no frame pointer either. */
FRAME void generated(void)
{
	/* push %rbp; xor %ebp, %ebp; call *%rdi; pop %rbp; ret */
	static const unsigned char code[] = { 0x55, 0x31, 0xed, 0xff, 0xd7, 0x5d, 0xc3 };
	void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	memcpy(page, code, sizeof(code));
	((void (*)(void (*)(void)))page)(leaf);
}

FRAME int main(int argc, char **argv)
{
	const char *mode = argv[1];
	pthread_t thread;

	seconds = atof(argv[2]);
	if (!strcmp(mode, "deep"))
		recurse(600);
	else if (!strcmp(mode, "too_deep"))
		recurse(3000);
	else if (!strcmp(mode, "huge"))
		fixed_megabytes();
	else if (!strcmp(mode, "signal"))
		interrupted(0);
	else if (!strcmp(mode, "altstack"))
		interrupted(SA_ONSTACK);
	else if (!strcmp(mode, "callback"))
		sort_numbers();
	else if (!strcmp(mode, "vdso"))
		read_clock();
	else if (!strcmp(mode, "plt"))
		call_library();
	else if (!strcmp(mode, "kernel"))
		read_zeros();
	else if (!strcmp(mode, "realigned"))
		realigned(100 * argc);
	else if (!strcmp(mode, "assembly"))
		bare_assembly();
	else if (!strcmp(mode, "generated"))
		generated();
	else if (!strcmp(mode, "thread"))
		return pthread_create(&thread, NULL, thread_main, NULL) || pthread_join(thread, NULL);
	else
		return 2;
	return 0;
}
