/* Stacks that are hard to unwind, and calls that a stop could harm. It needs no MPI. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noipa))

volatile long counter;
void (*volatile nothing)(void);

APART void rest(void) {
	if (write(1, "up\n", 3) != 3)
		exit(1);
	for (;;)
		pause();
}

APART void handler(int number) { rest(); }

APART void spin(void) {
	alarm(1);
	while (!counter) {
	}
}

/* Its frame is larger than a snapshot, and is aligned at run time. */
APART void large(int size) {
	volatile char aligned[64] __attribute__((aligned(64))), array[size];
	array[0] = aligned[0] = 1;
	rest();
}

APART void descend(long depth) {
	if (depth == 0)
		rest();
	descend(depth - 1);
	counter++;
}

APART void *worker(void *unused) {
	rest();
	return unused;
}

APART void count(void) {
	struct timespec now;
	puts("up");
	fflush(stdout);
	for (volatile long steps = 0;; steps++)
		clock_gettime(CLOCK_MONOTONIC, &now);
}

/* It fails if its one wait ends for anything but input. */
APART int poll_input(void) {
	struct epoll_event event = {.events = EPOLLIN};
	int set = epoll_create1(0);
	epoll_ctl(set, EPOLL_CTL_ADD, 0, &event);
	puts("up");
	fflush(stdout);
	return epoll_wait(set, &event, 1, -1) != 1;
}

/* It fails if its one write is cut short. */
APART int write_much(void) {
	static char data[1 << 20];
	fputs("up\n", stderr);
	return write(1, data, sizeof data) != sizeof data;
}

int main(int argc, char **argv) {
	pthread_t thread;
	int failed = 0;
	signal(SIGALRM, handler);
	if (strcmp(argv[1], "handler") == 0)
		spin();
	if (strcmp(argv[1], "large") == 0)
		large(argc << 20);
	if (strcmp(argv[1], "descend") == 0)
		descend(atol(argv[2]));
	if (strcmp(argv[1], "threads") == 0) {
		pthread_create(&thread, NULL, worker, NULL);
		pthread_join(thread, NULL);
	}
	if (strcmp(argv[1], "count") == 0)
		count();
	if (strcmp(argv[1], "poll") == 0)
		failed = poll_input();
	if (strcmp(argv[1], "write") == 0)
		failed = write_much();
	if (strcmp(argv[1], "null") == 0)
		nothing();
	if (strcmp(argv[1], "hidden") == 0 && prctl(PR_SET_DUMPABLE, 0) == 0)
		rest();
	return failed + counter;
}
