/*
 * Usage: io_calls MODE. Moves known numbers of bytes, each through another call and file.
 * A file is named after its call, and the program fails if any call moves less than it should.
 */
#define _GNU_SOURCE
#include <aio.h>
#include <fcntl.h>
#include <libaio.h>
#include <liburing.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPECT(call, result) expect(call, result, __LINE__)

static char data[1 << 20];
static struct iovec halves[] = { { data, 300 }, { data, 400 } };

static void expect(long got, long result, int line)
{
	if (got != result) {
		fprintf(stderr, "line %d: %ld in place of %ld\n", line, got, result);
		exit(1);
	}
}

static int create(const char *path)
{
	return open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);
}

/* A file of 5,000 bytes. */
static int filled(const char *path)
{
	int file = create(path);

	EXPECT(pwrite(file, data, 5000, 0), 5000);
	return file;
}

static long raw_write(int file, size_t bytes)
{
	long result = SYS_write;

	asm volatile("syscall" : "+a"(result) : "D"(file), "S"(data), "d"(bytes) : "rcx", "r11", "memory");
	return result;
}

static void c_library(void)
{
	int source = filled("source"), pipes[2], second[2], sockets[2], mapped = create("mmap");
	struct mmsghdr messages[] = { { { .msg_iov = halves, .msg_iovlen = 2 } }, { { .msg_iov = halves, .msg_iovlen = 1 } } };
	struct aiocb posix = { .aio_fildes = create("aio_write"), .aio_buf = data, .aio_nbytes = 1006 };
	const struct aiocb *awaited = &posix;
	volatile size_t unchecked = 1007;
	FILE *stream;
	char *memory;

	EXPECT(copy_file_range(source, &(off_t){ 4000 }, create("copy_file_range"), NULL, 9999, 0), 1000);
	EXPECT(sendfile(create("sendfile"), source, &(off_t){ 0 }, 1001), 1001);
	EXPECT(pipe(pipes) + pipe(second), 0);
	EXPECT(splice(source, &(off_t){ 0 }, pipes[1], NULL, 1002, 0), 1002);
	EXPECT(tee(pipes[0], second[1], 1002, 0), 1002);
	EXPECT(splice(pipes[0], NULL, create("splice"), NULL, 1002, 0), 1002);
	EXPECT(vmsplice(pipes[1], halves, 2, 0), 700);
	EXPECT(pwritev2(create("pwritev2"), halves, 2, 0, 0), 700);
	EXPECT(pread(filled("pread_chk"), data, unchecked, 0), 1007);

	/* With "c", a stream's calls are no cancellation points. */
	stream = fopen("nocancel", "w+c");
	EXPECT(fwrite(data, 1, 1003, stream), 1003);
	rewind(stream);
	EXPECT(fread(data, 1, 2000, stream), 1003);

	EXPECT(aio_write(&posix) + aio_suspend(&awaited, 1, NULL), 0);
	EXPECT(aio_return(&posix), 1006);

	EXPECT(socketpair(AF_UNIX, SOCK_DGRAM, 0, sockets), 0);
	EXPECT(send(sockets[0], data, 11, 0), 11);
	EXPECT(recv(sockets[1], data, unchecked, 0), 11);
	EXPECT(sendmmsg(sockets[0], messages, 2, 0), 2);
	EXPECT(recvmsg(sockets[1], &messages[0].msg_hdr, 0), 700);

	EXPECT(syscall(SYS_write, create("SYS_write"), data, 1004), 1004);
	EXPECT(syscall(SYS_copy_file_range, source, &(off_t){ 0 }, create("SYS_copy_file_range"), NULL, 1005, 0), 1005);

	EXPECT(write(mapped, data, 8192), 8192);
	memory = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_SHARED, mapped, 0);
	memset(memory, 1, 8192);
	EXPECT(msync(memory + 4096, 4096, MS_ASYNC), 0);
	EXPECT(raw_write(create("unseen"), 500000), 500000);
}

static void complete(struct io_uring *ring, int count, long bytes)
{
	struct io_uring_cqe *done;

	EXPECT(io_uring_submit(ring), count);
	while (count--) {
		EXPECT(io_uring_wait_cqe(ring, &done), 0);
		bytes -= done->res < 0 ? 0 : done->res;
		io_uring_cqe_seen(ring, done);
	}
	EXPECT(bytes, 0);
}

/* The requests all have the same number, as they do in a program that sets none. */
static void rings(void)
{
	int many = create("many"), registered = create("registered"), pipes[2];
	struct io_uring_sqe *request;
	struct io_uring ring;

	EXPECT(io_uring_queue_init(4, &ring, 0), 0);
	io_uring_prep_write(io_uring_get_sqe(&ring), create("first"), data, 2001, 0);
	io_uring_prep_writev(io_uring_get_sqe(&ring), create("second"), halves, 2, 0);
	io_uring_prep_nop(io_uring_get_sqe(&ring));
	complete(&ring, 3, 2701);
	/* This completes between two calls of the library, and is first seen as the next request is submitted. */
	io_uring_prep_timeout(io_uring_get_sqe(&ring), &(struct __kernel_timespec){ .tv_nsec = 20000000 }, 0, 0);
	EXPECT(io_uring_submit(&ring), 1);
	while (!io_uring_cq_ready(&ring))
		usleep(1000);
	io_uring_cq_advance(&ring, 1);
	io_uring_prep_read(io_uring_get_sqe(&ring), filled("short"), data, 9999, 4000);
	complete(&ring, 1, 1000);
	io_uring_prep_read(io_uring_get_sqe(&ring), open("failed", O_WRONLY | O_CREAT, 0600), data, 10, 0);
	complete(&ring, 1, 0);
	for (int i = 0; i < 50; i++) {
		io_uring_prep_write(io_uring_get_sqe(&ring), many, data, 10, 10 * i);
		complete(&ring, 1, 10);
	}
	EXPECT(io_uring_register_files(&ring, &registered, 1), 0);
	request = io_uring_get_sqe(&ring);
	io_uring_prep_write(request, 0, data, 2002, 0);
	request->flags |= IOSQE_FIXED_FILE;
	complete(&ring, 1, 2002);
	EXPECT(pipe(pipes), 0);
	io_uring_prep_splice(io_uring_get_sqe(&ring), filled("spliced"), 0, pipes[1], -1, 2003, 0);
	complete(&ring, 1, 2003);
	io_uring_queue_exit(&ring);

	EXPECT(io_uring_queue_init(4, &ring, IORING_SETUP_SQPOLL | IORING_SETUP_SQE128 | IORING_SETUP_CQE32), 0);
	many = create("polled");
	for (int i = 0; i < 10; i++) {
		io_uring_prep_write(io_uring_get_sqe(&ring), many, data, 20, 20 * i);
		complete(&ring, 1, 20);
	}
	io_uring_queue_exit(&ring);

	/* This does what a program without liburing would. */
	EXPECT(io_uring_queue_init(4, &ring, 0), 0);
	io_uring_prep_write(io_uring_get_sqe(&ring), create("entered"), data, 2004, 0);
	io_uring_smp_store_release(ring.sq.ktail, 1);
	EXPECT(syscall(SYS_io_uring_enter, ring.ring_fd, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0), 1);
}

static void *reap(void *context)
{
	struct io_event events[3];

	EXPECT(io_getevents(context, 3, 3, events, NULL), 3);
	return NULL;
}

static void kernel_aio(void)
{
	struct iocb requests[3], *list[] = { requests, requests + 1, requests + 2 };
	io_context_t context = NULL;
	struct io_event event;
	pthread_t reaper;

	EXPECT(io_setup(8, &context), 0);
	pthread_create(&reaper, NULL, reap, context);
	io_prep_pwrite(requests, create("written"), data, 3001, 0);
	io_prep_pwritev(requests + 1, create("vectored"), halves, 2, 0);
	io_prep_pread(requests + 2, filled("short"), data, 9999, 4000);
	EXPECT(io_submit(context, 3, list), 3);
	pthread_join(reaper, NULL);

	io_prep_pwrite(requests, create("direct"), data, 3002, 0);
	EXPECT(syscall(SYS_io_submit, context, 1, list), 1);
	EXPECT(syscall(SYS_io_getevents, context, 1, 1, &event, NULL), 1);
}

int main(int argc, char **argv)
{
	(void)argc;
	if (!strcmp(argv[1], "libc"))
		c_library();
	else if (!strcmp(argv[1], "io_uring"))
		rings();
	else
		kernel_aio();
	return 0;
}
