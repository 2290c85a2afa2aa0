/* Usage: renamed SECONDS. Renames its thread, writes a title over its arguments, and then works. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "burn.h"

int main(int argc, char **argv)
{
	double seconds = atof(argv[1]);

	prctl(PR_SET_NAME, "worker");
	memset(argv[0], 0, strlen(argv[0]));
	strcpy(argv[0], "worker");
	puts("ready");
	fflush(stdout);
	BURN(seconds);
	return 0;
}
