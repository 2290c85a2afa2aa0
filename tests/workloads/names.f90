! Calls every kind of Fortran procedure, each a different number of times.
module physics
  implicit none
  interface
    module subroutine diffuse(x)
      real(8), intent(inout) :: x
    end subroutine
  end interface
contains
  subroutine bound(x) bind(c, name="c_name")
    use iso_c_binding, only: c_double
    real(c_double), intent(inout) :: x
    x = x + 1
  end subroutine
end module

submodule (physics) body
contains
  module subroutine diffuse(x)
    real(8), intent(inout) :: x
    integer :: i
    do i = 1, 2
      call stencil(x)
    end do
    do i = 1, 3
      call sweep
    end do
  contains
    subroutine sweep
      x = x + 1
    end subroutine
  end subroutine

  subroutine stencil(x)
    real(8), intent(inout) :: x
    x = sqrt(x)
  end subroutine
end submodule

subroutine outside(x)
  real(8), intent(inout) :: x
  x = x + 1
end subroutine

program Weather
  use physics
  implicit none
  real(8), volatile :: x = 1
  integer :: i
  do i = 1, 2
    call diffuse(x)
  end do
  do i = 1, 3
    call bound(x)
  end do
  do i = 1, 5
    call outside(x)
  end do
  do i = 1, 20000000
    x = sqrt(x + i)
  end do
  print *, x
end program
