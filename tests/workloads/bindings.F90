! The same calls on two ranks, through mpif.h, or the module that -DBINDING names.
program bindings
#ifdef BINDING
  use BINDING
#endif
  implicit none
#ifndef BINDING
  include 'mpif.h'
#endif
#ifdef F08
  type(MPI_Status) :: status
  type(MPI_Request) :: request
#else
  integer :: status(MPI_STATUS_SIZE), request
#endif
  integer :: rank, i, error
  double precision :: values(12), sums(12)

  values = 1
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  do i = 1, 9
    call MPI_Isend(values, 3 + rank, MPI_DOUBLE_PRECISION, 1 - rank, 0, MPI_COMM_WORLD, request, error)
    call MPI_Recv(sums, 12, MPI_DOUBLE_PRECISION, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, status, error)
    call MPI_Wait(request, status, error)
  end do
  call MPI_Allreduce(values, sums, 12, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
  call MPI_Finalize(error)
end program
