/* A step that prints what the program inherited from its parent. */
#include "awkward.h"

#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

/* The lines of a file that start with one of `starts`, which ends with NULL. */
static void print_lines(const char *path, const char *const starts[])
{
	FILE *file = fopen(path, "r");
	char line[1024];

	REQUIRE(file);
	while (fgets(line, sizeof(line), file))
		for (const char *const *start = starts; *start; start++)
			if (!strncmp(line, *start, strlen(*start)))
				fputs(line, stdout);
	fclose(file);
}

static void print_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");

	REQUIRE(folder);
	for (struct dirent *entry; (entry = readdir(folder));) {
		int descriptor = atoi(entry->d_name);
		struct stat about;

		if (entry->d_name[0] != '.' && !fstat(descriptor, &about))
			printf("descriptor %d: type %#o, flags %#o, closed on exec %d\n", descriptor, about.st_mode & S_IFMT,
			       fcntl(descriptor, F_GETFL), fcntl(descriptor, F_GETFD));
	}
	closedir(folder);
}

static int compare_variables(const void *left, const void *right)
{
	return strcmp(*(char *const *)left, *(char *const *)right);
}

static void print_environment(void)
{
	size_t count = 0;

	while (environ[count])
		count++;
	qsort(environ, count, sizeof(*environ), compare_variables);
	for (size_t index = 0; index < count; index++) {
		printf("variable ");
		for (unsigned char *byte = (unsigned char *)environ[index]; *byte; byte++)
			printf(*byte >= ' ' && *byte <= '~' ? "%c" : "\\x%02x", *byte);
		printf("\n");
	}
}

STEP(inherited)
{
	static const char *const status[] = {"Umask", "TracerPid", "Uid", "Gid", "Groups", "Threads", "SigPnd", "ShdPnd", "SigBlk",
					     "SigIgn", "Cap", "NoNewPrivs", "Seccomp", "Cpus_allowed:", "THP_enabled", NULL};
	static const char *const every_line[] = {"", NULL};
	char folder[4096];
	int death_signal;

	print_lines("/proc/self/status", status);
	print_lines("/proc/self/limits", every_line);
	print_lines("/proc/self/cgroup", every_line);
	printf("oom_score_adj ");
	print_lines("/proc/self/oom_score_adj", every_line);
	REQUIRE(!prctl(PR_GET_PDEATHSIG, &death_signal) && getcwd(folder, sizeof(folder)));
	printf("nice %d, policy %d, timer slack %d, personality %#x, signal at the parent's death %d, folder %s\n",
	       getpriority(PRIO_PROCESS, 0), sched_getscheduler(0), prctl(PR_GET_TIMERSLACK), personality(0xffffffff),
	       death_signal, folder);
	printf("has children: %d\n", waitpid(-1, NULL, WNOHANG | __WALL) >= 0);
	print_descriptors();
	print_environment();
}
