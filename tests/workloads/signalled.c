/*
 * Usage: signalled [SIGNAL...]. Says "ready", and then prints each of these signals whenever it arrives.
 * It exits with 7 when its input ends. Any other signal has its default effect.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

static void say(int signal)
{
	char line[] = {'g', 'o', 't', ' ', '0' + signal / 10, '0' + signal % 10, '\n'};

	if (write(STDOUT_FILENO, line, sizeof(line)) < 0)
		_exit(1);
}

int main(int argc, char **argv)
{
	char byte;

	setrlimit(RLIMIT_CORE, &(struct rlimit){0});
	for (int index = 1; index < argc; index++)
		sigaction(atoi(argv[index]), &(struct sigaction){.sa_handler = say, .sa_flags = SA_RESTART}, NULL);
	puts("ready");
	fflush(stdout);
	while (read(STDIN_FILENO, &byte, 1) > 0)
		;
	return 7;
}
