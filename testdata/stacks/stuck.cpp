// Rank 1 waits for a message that nobody sends, or with an argument throws.
#include <mpi.h>
#include <iostream>
#include <vector>

namespace grid {
template <typename Cell> struct Halo {
	std::vector<Cell> cells{Cell()};
	__attribute__((noinline)) Cell take(int index) {
		Cell &cell = cells.at(index);
		MPI_Recv(&cell, sizeof cell, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); // RECEIVE
		return cell;
	}
};
}

int main(int argc, char **argv) {
	int rank;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	std::cout << "up" << std::endl;
	if (rank == 1)
		std::cout << grid::Halo<double>().take(argv[1][0] == 'c');
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Finalize();
}
