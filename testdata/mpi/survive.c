/* A fault-tolerant program. Arguments: how many ranks will die, the ranks that kill themselves as
 * digits (or "-"), and optionally "spawn" or "time". The survivors learn of each death only from
 * the launcher. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

static void note_time(const char *name) {
	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	FILE *file = fopen(name, "w");
	fprintf(file, "%ld%09ld", now.tv_sec, now.tv_nsec);
	fclose(file);
}

static int dead_ranks(void) {
	int count, flag;
	MPI_Group dead;
	MPI_Iprobe(0, 0, MPI_COMM_SELF, &flag, MPI_STATUS_IGNORE); /* lets the library progress */
	MPIX_Comm_get_failed(MPI_COMM_WORLD, &dead);
	MPI_Group_size(dead, &count);
	return count;
}

static void count_together(MPI_Comm comm, const char *who) {
	int rank, one = 1, sum;
	MPI_Comm_rank(comm, &rank);
	if (MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS && rank == 0)
		printf("%d %s\n", sum, who);
}

static void meet(MPI_Comm others, int is_child) {
	MPI_Comm all;
	MPI_Intercomm_merge(others, is_child, &all);
	count_together(all, "with replacements");
	MPI_Comm_free(&all);
	MPI_Comm_disconnect(&others);
}

int main(int argc, char **argv) {
	int rank, agreed = 1;
	MPI_Comm parent, shrunk;
	MPI_Init(&argc, &argv);
	MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
	MPI_Comm_get_parent(&parent);
	if (parent != MPI_COMM_NULL) {
		meet(parent, 1);
		MPI_Finalize();
		return 0;
	}
	int deaths = atoi(argv[1]), times = argc > 3 && strcmp(argv[3], "time") == 0;
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Barrier(MPI_COMM_WORLD);
	puts("up");
	if (strchr(argv[2], '0' + rank)) {
		usleep(100000); /* for the others to leave the barrier */
		if (times)
			note_time("crashed-at");
		raise(SIGKILL);
	}
	while (dead_ranks() < deaths)
		usleep(times ? 100 : 10000);
	if (times && rank == 0)
		note_time("heard-at");
	if (times)
		usleep(50000); /* for all to hear before any polls */
	puts("heard");
#ifdef OPEN_MPI /* MPICH goes no further, under any launcher */
	MPIX_Comm_revoke(MPI_COMM_WORLD);
	MPIX_Comm_shrink(MPI_COMM_WORLD, &shrunk);
	MPIX_Comm_agree(shrunk, &agreed);
	count_together(shrunk, agreed ? "survivors" : "disagree");
	if (argc > 3 && strcmp(argv[3], "spawn") == 0) {
		MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, deaths, MPI_INFO_NULL, 0, shrunk, &parent, MPI_ERRCODES_IGNORE);
		meet(parent, 0);
	}
#endif
	MPI_Finalize();
	return 0;
}
