/* Rank 1 goes wrong in the way that the argument names, while the others wait in a barrier. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

volatile int *nowhere;

static inline __attribute__((always_inline)) void take_halo(int *halo) {
	MPI_Recv(halo, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* RECEIVE */
}

__attribute__((noinline)) int exchange(const char *how) {
	int halo = 0;
	if (strcmp(how, "crash") == 0)
		halo = *nowhere; /* CRASH */
	if (strcmp(how, "abort") == 0)
		MPI_Abort(MPI_COMM_WORLD, 7); /* ABORT */
	take_halo(&halo); /* TAKE */
	return halo;
}

int main(int argc, char **argv) {
	int rank;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	puts("up");
	if (rank == 1)
		rank += exchange(argv[1]); /* EXCHANGE */
	MPI_Barrier(MPI_COMM_WORLD); /* BARRIER */
	MPI_Finalize();
	return rank < 0;
}
