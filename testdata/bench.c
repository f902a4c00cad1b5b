/* Ranks for the benchmark. They are in C so that their own start and work cost
 * as little as they can, and the launcher's show. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static int rank, size, pmi;

static char *ask(const char *request) {
	static char reply[2048];
	size_t have = 0;
	if (write(pmi, request, strlen(request)) < 0)
		exit(1);
	while (have == 0 || reply[have - 1] != '\n') {
		ssize_t n = read(pmi, reply + have, sizeof reply - 1 - have);
		if (n <= 0)
			exit(1);
		have += n;
	}
	reply[have - 1] = 0;
	return reply;
}

/* Each rank puts 200 bytes, fences, and gets the values of 64 others. */
static void exchange(void) {
	char request[1024], store[300], value[210];
	ask("cmd=init pmi_version=1 pmi_subversion=1\n");
	sscanf(strstr(ask("cmd=get_my_kvsname\n"), "kvsname=") + 8, "%299s", store);
	sprintf(request, "cmd=put kvsname=%s key=k%d value=%0200d\n", store, rank, rank);
	ask(request);
	ask("cmd=barrier_in\n");
	for (int i = 1; i <= 64; i++) {
		int other = (rank + 7 * i) % size;
		sprintf(request, "cmd=get kvsname=%s key=k%d\n", store, other);
		sprintf(value, "=%0200d", other);
		if (!strstr(ask(request), value))
			exit(1);
	}
	ask("cmd=finalize\n");
}

static void note_time(const char *name) {
	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	FILE *file = fopen(name, "w");
	fprintf(file, "%ld%09ld", now.tv_sec, now.tv_nsec);
	fclose(file);
}

/* In the first attempt, rank 3 crashes at no fixed moment of a launcher's polling. In the second,
 * each rank notes its start over the last one's. */
static int restart(void) {
	if (access("crashed-at", F_OK) == 0) {
		note_time("heard-at");
		return 0;
	}
	while (atoi(getenv("RANK")) != 3)
		pause();
	usleep(500000 + getpid() * 7919 % 100000);
	note_time("crashed-at");
	return 1;
}

int main(int argc, char **argv) {
	static char block[1 << 16];
	if (strcmp(argv[1], "restart") == 0)
		return restart();
	long count = argc > 2 ? atol(argv[2]) : 0;
	const char *fd = getenv("PMI_FD"), *me = getenv("PMI_RANK"), *all = getenv("PMI_SIZE");
	pmi = fd ? atoi(fd) : -1;
	rank = atoi(me ? me : getenv("OMPI_COMM_WORLD_RANK"));
	size = atoi(all ? all : getenv("OMPI_COMM_WORLD_SIZE"));
	if (strcmp(argv[1], "exchange") == 0) {
		exchange();
	} else if (strcmp(argv[1], "lines") == 0) {
		memset(block, 'x', 79);
		while (count--)
			puts(block);
	} else if (strcmp(argv[1], "write") == 0) {
		for (; count > 0; count -= sizeof block)
			fwrite(block, sizeof block, 1, stdout);
	} else if (strcmp(argv[1], "read") == 0) {
		for (ssize_t n; (n = read(0, block, sizeof block)) > 0;)
			count -= n;
		return count != 0;
	} else if (strcmp(argv[1], "crash") == 0) { /* the last rank notes when, in a file */
		ask("cmd=init pmi_version=1 pmi_subversion=1\n");
		ask("cmd=barrier_in\n");
		while (rank != size - 1)
			pause();
		usleep(100000);
		note_time(argv[2]);
		abort();
	}
	return 0;
}
