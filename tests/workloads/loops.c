/* Loop nests of known depth and lines. Each loop's first and last lines are marked. */
#include <stdio.h>
#include <stdlib.h>

#include "burn.h"

static double a[1 << 12], b[1 << 12], c[1 << 12];
static unsigned char program[1 << 12];

FRAME void nest(int n, double *restrict x, const double *restrict y, const double *restrict z)
{
	for (int i = 0; i < n; i++) { /* mark: nest 1 */
		for (int k = 0; k < n; k++) { /* mark: nest 2 */
			for (int j = 0; j < n; j++) /* mark: nest 3 */
				x[i * n + j] += y[i * n + k] * z[k * n + j]; /* mark: end nest 3 */
			__asm__ volatile("" ::: "memory");
		} /* mark: end nest 2 */
	} /* mark: end nest 1 */
}

static inline __attribute__((always_inline)) double smoothed(double sum, double value)
{
	return sum * 0.5 + value;
}

FRAME double recurrence(int n, const double *x)
{
	double sum = 0;

	for (int i = 0; i < n; i++) /* mark: recurrence 1 */
		sum = smoothed(sum, x[i]); /* mark: end recurrence 1 */
	return sum;
}

/* The inner loop is reached only through a jump table. */
FRAME long interpret(int n, const unsigned char *code)
{
	long value = 1;

	for (int i = 0; i < n; i++) { /* mark: interpret 1 */
		switch (code[i]) {
		case 0: value += 3; break;
		case 1: value *= 5; break;
		case 2: value ^= i; break;
		case 3: value >>= 1; break;
		case 4: value -= n; break;
		case 5: value <<= 2; break;
		case 6:
			for (int j = 0; j < n; j++) /* mark: interpret 2 */
				value = value * value + code[j]; /* mark: end interpret 2 */
			break;
		}
	} /* mark: end interpret 1 */
	return value;
}

__attribute__((cold, noinline)) void complain(long value)
{
	__asm__ volatile("" ::"r"(value) : "memory");
}

/* The compiler takes the inner loop for rare, and gcc moves it to a .cold part. */
FRAME long mispredicted(int n, const unsigned char *code)
{
	long value = 1;

	for (int i = 0; i < n; i++) { /* mark: mispredicted 1 */
		if (code[i] == 6) {
			complain(value);
			for (int j = 0; j < n; j++) /* mark: mispredicted 2 */
				value = value * value + code[j]; /* mark: end mispredicted 2 */
		}
		value += i;
	} /* mark: end mispredicted 1 */
	return value;
}

/* Usage: loops [SECONDS]. That is the time of each function. */
int main(int argc, char **argv)
{
	double seconds = argc > 1 ? atof(argv[1]) : 0.1;
	volatile int n = 64;
	volatile double result;

	for (int i = 0; i < 1 << 12; i++)
		program[i] = i % 7;
	FOR_CPU_SECONDS(seconds, 5)
		nest(n, a, b, c);
	FOR_CPU_SECONDS(seconds, 100)
		result = recurrence(n * n, a);
	FOR_CPU_SECONDS(seconds, 5)
		result = interpret(n * 8, program);
	FOR_CPU_SECONDS(seconds, 5)
		result = mispredicted(n * 8, program);
	return result == 42;
}
