! A loop nest of known depth and lines.
subroutine nest(n, x, y)
  integer :: n, i, j, k
  real(8) :: x(n, n, n), y(n, n, n)
  do k = 1, n ! mark: nest 1
    do j = 2, n ! mark: nest 2
      do i = 1, n ! mark: nest 3
        x(i, j, k) = x(i, j - 1, k) * 0.5d0 + y(i, j, k)
      end do ! mark: end nest 3
    end do ! mark: end nest 2
  end do ! mark: end nest 1
end subroutine

program loops
  integer, volatile :: n = 32
  real(8), save :: x(32768) = 1, y(32768) = 1
  real :: seconds = 0
  integer :: step
  do while (seconds < 0.2)
    do step = 1, 100
      call nest(n, x, y)
    end do
    call cpu_time(seconds)
  end do
  if (x(1) < 0) print *, x(2)
end program
