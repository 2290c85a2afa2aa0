/* Calls functions that return in many ways, and prints the sum of each one's results. */
#include <stdio.h>
#include <unistd.h>

#define FUNCTION(name, code)                                                          \
	long name(long n);                                                            \
	__asm__(".text\n.globl " #name "\n.type " #name ", @function\n" #name ":\n"   \
		".cfi_startproc\npush %rbx\n.cfi_def_cfa_offset 16\n" code            \
		"pop %rbx\n.cfi_def_cfa_offset 8\nret\n.cfi_endproc\n.size " #name ", . - " #name "\n")

/* Three paths share an epilogue: with a constant, a register, and the low half of a register. */
FUNCTION(shared_epilogue, "movabs $0x500000007, %rbx\n add %rdi, %rbx\n test $1, %dil\n jne 1f\n"
			  "test $2, %dil\n jne 2f\n mov $40, %ebx\n 1: mov %rbx, %rax\n jmp 3f\n"
			  "2: mov %ebx, %eax\n 3:\n");

/* The result is in a stack slot at the last branch, which leads out either way. */
FUNCTION(from_the_stack, "lea 100(%rdi), %rax\n push %rax\n .cfi_def_cfa_offset 24\n xor %eax, %eax\n"
			 "test $1, %dil\n jne 1f\n xor %ebx, %ebx\n 1: mov (%rsp), %rax\n add $8, %rsp\n"
			 ".cfi_def_cfa_offset 16\n");

/* The last branch closes a loop, and the result is computed after it. */
FUNCTION(after_a_loop, "xor %eax, %eax\n mov $1000, %ebx\n 1: add %rdi, %rax\n dec %ebx\n jne 1b\n inc %rax\n");

__attribute__((noipa)) static long slow_half(long n)
{
	usleep(2000);
	return n / 2;
}

__attribute__((noipa)) long jumps_within_the_file(long n)
{
	return slow_half(n + 9);
}

__attribute__((noipa)) int jumps_to_a_library(long n)
{
	return usleep(2000);
}

int main(void)
{
	long sums[5] = { 0 };

	for (long n = 0; n < 40; n++) {
		sums[0] += shared_epilogue(n);
		sums[1] += from_the_stack(n);
		sums[2] += after_a_loop(n);
		sums[3] += jumps_within_the_file(n);
		sums[4] += jumps_to_a_library(n);
	}
	printf("shared_epilogue %ld\nfrom_the_stack %ld\nafter_a_loop %ld\n", sums[0], sums[1], sums[2]);
	printf("jumps_within_the_file %ld\njumps_to_a_library %ld\n", sums[3], sums[4]);
	return 0;
}
