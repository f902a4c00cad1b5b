# Rank 1 waits for a message that nobody sends, or crashes.
import ctypes, sys
from mpi4py import MPI

print("up")
if MPI.COMM_WORLD.rank == 1:
    if sys.argv[1] == "crash":
        ctypes.string_at(0)
    MPI.COMM_WORLD.Recv(bytearray(1), 0)
MPI.COMM_WORLD.Barrier()
