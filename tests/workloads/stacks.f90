! Usage: stacks large|small SECONDS. Spends its time under automatic arrays, of 4 MB if large.
module grid
  implicit none
contains
  subroutine relax(values)
    real(8), intent(inout) :: values(:)
    integer :: i, sweep
    do sweep = 1, 1 + 400000 / size(values)
      do i = 2, size(values)
        values(i) = 0.5d0 * (values(i) + values(i - 1))
      end do
    end do
  end subroutine

  subroutine solve(n, seconds)
    integer, intent(in) :: n
    real, intent(in) :: seconds
    real(8) :: values(n)
    real :: now
    values = 1
    now = 0
    do while (now < seconds)
      call relax(values)
      call cpu_time(now)
    end do
    if (values(n) < 0) print *, values(n)
  end subroutine
end module

program stacks
  use grid
  implicit none
  character(32) :: mode, text
  real :: seconds
  call get_command_argument(1, mode)
  call get_command_argument(2, text)
  read (text, *) seconds
  call solve(merge(500000, 1000, mode == 'large'), seconds)
end program
