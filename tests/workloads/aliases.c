/* Spends its time in functions that the C library exports under several names. */
#include <math.h>
#include <string.h>

#include "burn.h"

static char text[2][1 << 16];

int main(void)
{
	volatile double x = 1.5, sum = 0;

	memset(text, 'a', sizeof(text) - 1);
	FOR_CPU_SECONDS(0.1, 10000) sum += exp(x);
	FOR_CPU_SECONDS(0.1, 10000) sum += pow(x, x);
	FOR_CPU_SECONDS(0.1, 10000) sum += sin(x);
	FOR_CPU_SECONDS(0.1, 100) sum += memcmp(text[0], text[1], sizeof(text[0]));
	FOR_CPU_SECONDS(0.1, 100) sum += !strchr(text[0], 'b');
	return 0;
}
