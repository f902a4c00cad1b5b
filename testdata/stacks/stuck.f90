! Rank 1 waits for a message that nobody sends, or crashes.
module grid
  use mpi
contains
  subroutine mpi_take_halo(how)
    character(*) :: how
    integer :: halo, error
    integer, pointer, volatile :: nowhere => null()
    if (how == 'crash') nowhere = 1 ! CRASH
    call MPI_Recv(halo, 1, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error) ! RECEIVE
    print *, halo
  end subroutine
end module

program ocean
  use grid
  integer :: rank, error
  character(8) :: how
  call get_command_argument(1, how)
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  print '(a)', 'up'
  flush (6)
  if (rank == 1) call mpi_take_halo(how)
  call MPI_Barrier(MPI_COMM_WORLD, error)
  call MPI_Finalize(error)
end program
