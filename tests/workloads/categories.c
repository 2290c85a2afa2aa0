/* Spends 0.4 s in its own code, and 0.2 s in each of five other categories. */
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "burn.h"

static char text[1 << 18], copy[1 << 18];
static volatile double sink;

int main(void)
{
	int zeros = open("/dev/zero", O_RDONLY);

	memset(text, 'x', sizeof(text) - 1);
	BURN(0.4);
	FOR_CPU_SECONDS(0.2, 1000)
		sink = jn(40, step_ + 0.5);
	FOR_CPU_SECONDS(0.2, 100)
		sink = strlen(text);
	FOR_CPU_SECONDS(0.2, 100)
		memcpy(copy, text, sizeof(text));
	FOR_CPU_SECONDS(0.2, 100)
		sink = read(zeros, copy, sizeof(copy));
	FOR_CPU_SECONDS(0.2, 10)
		sink = getrandom(copy, sizeof(copy), 0);
	return 0;
}
