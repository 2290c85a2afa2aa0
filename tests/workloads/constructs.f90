! Seven runs of a parallel region with a dynamic loop and a critical section, on two threads.
module field
  implicit none
contains
  subroutine smooth(total)
    real, intent(inout) :: total
    integer :: i
    !$omp parallel num_threads(2)
    !$omp do schedule(dynamic)
    do i = 1, 10
      !$omp critical
      total = total + i
      !$omp end critical
    end do
    !$omp end parallel
  end subroutine
end module

program constructs
  use field
  implicit none
  real :: total = 0
  integer :: round
  do round = 1, 7
    call smooth(total)
  end do
  print *, total
end program
