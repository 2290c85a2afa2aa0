/* Waits that the kernel does not restart. No handler runs, so none of them may fail with EINTR. */
#include "awkward.h"

#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/sem.h>
#include <sys/socket.h>

/* Longer than any run, since each wait is ended by the first thread. */
enum { TIMEOUT_SECONDS = 3600 };

static int poller, semaphores, polled[2], sockets[2];
static sigset_t awaited;

static int in_epoll_wait(void)
{
	return epoll_wait(poller, &(struct epoll_event){0}, 1, 1000 * TIMEOUT_SECONDS);
}

static int in_sigtimedwait(void)
{
	return sigtimedwait(&awaited, NULL, &(struct timespec){.tv_sec = TIMEOUT_SECONDS});
}

static int in_semop(void)
{
	return semop(semaphores, &(struct sembuf){.sem_op = -1}, 1);
}

static int in_timed_read(void)
{
	char byte;

	return read(sockets[0], &byte, 1);
}

static struct waiter {
	const char *name;
	int (*wait)(void);
	pthread_t thread;
	_Atomic pid_t tid;
	int failures;
} waiters[] = {
	{"sigtimedwait", in_sigtimedwait},
	{"epoll_wait", in_epoll_wait},
	{"semop", in_semop},
	{"a timed read", in_timed_read},
	{},
};

#define FOR_EACH_WAITER(waiter) for (struct waiter *waiter = waiters; waiter->name; waiter++)

static void *keep_waiting(void *argument)
{
	struct waiter *waiter = argument;

	pthread_sigmask(SIG_BLOCK, &awaited, NULL);
	waiter->failures = 0;
	waiter->tid = gettid();
	while (waiter->wait() < 0) {
		REQUIRE(errno == EINTR);
		waiter->failures++;
	}
	return NULL;
}

static bool is_asleep(pid_t tid)
{
	char path[64], state = 0;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/self/task/%d/stat", tid);
	REQUIRE((file = fopen(path, "r")) && fscanf(file, "%*d (%*[^)]) %c", &state) == 1);
	fclose(file);
	return state == 'S';
}

static void start_waiters(void)
{
	struct timeval timeout = {.tv_sec = TIMEOUT_SECONDS};

	sigemptyset(&awaited);
	sigaddset(&awaited, SIGRTMIN + 5);
	REQUIRE(!pipe(polled) && (poller = epoll_create1(0)) >= 0);
	REQUIRE(!epoll_ctl(poller, EPOLL_CTL_ADD, polled[0], &(struct epoll_event){.events = EPOLLIN}));
	REQUIRE((semaphores = semget(IPC_PRIVATE, 1, 0600)) >= 0);
	REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	REQUIRE(!setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)));
	FOR_EACH_WAITER(waiter) {
		waiter->tid = 0;
		REQUIRE(!pthread_create(&waiter->thread, NULL, keep_waiting, waiter));
		while (!waiter->tid || !is_asleep(waiter->tid))
			usleep(2000);
	}
}

static void end_waiters(void)
{
	REQUIRE(!pthread_kill(waiters[0].thread, SIGRTMIN + 5));
	REQUIRE(write(polled[1], "x", 1) == 1 && write(sockets[1], "x", 1) == 1);
	REQUIRE(!semop(semaphores, &(struct sembuf){.sem_op = 1}, 1));
	FOR_EACH_WAITER(waiter) {
		REQUIRE(!pthread_join(waiter->thread, NULL));
		printf("%s was interrupted %d times\n", waiter->name, waiter->failures);
	}
	semctl(semaphores, 0, IPC_RMID);
	for (int end = 0; end < 2; end++)
		REQUIRE(!close(polled[end]) && !close(sockets[end]));
	close(poller);
}

/*
 * The kernel drops an ignored signal when it is sent, unless the thread is under ptrace or blocks it.
 * posix_spawn and system block SIGCHLD, which would interrupt a waiter even alone, so this uses fork.
 */
STEP(waits)
{
	sighandler_t before = signal(SIGUSR2, SIG_IGN);

	start_waiters();
	for (int round = 0; round < size; round++) {
		pid_t child = fork();

		if (child == 0)
			exec_child("exit", round);
		print_ending("a child", child);
		FOR_EACH_WAITER(waiter) {
			pthread_kill(waiter->thread, SIGUSR2);
			pthread_kill(waiter->thread, SIGWINCH);
			pthread_kill(waiter->thread, SIGCHLD);
		}
		call_runtime();
		printf("a loaded runtime gave %d\n", use_loaded_runtime(round));
	}
	end_waiters();
	signal(SIGUSR2, before);
}
