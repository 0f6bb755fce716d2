! Takes steps of the heat equation with an exported kernel, and checks them against plain Fortran.
program heat
  use, intrinsic :: iso_c_binding
  implicit none

  ! As the generated header diffuse.h declares it.
  interface
    integer(c_int) function launch_diffuse(n, m, rate, u) bind(c)
      import
      integer(c_int32_t), value :: n, m
      real(c_double), value :: rate
      real(c_double), intent(inout) :: u(n, m)
    end function
  end interface

  integer, parameter :: n = 301, m = 203
  real(c_double), parameter :: rate = 0.2_c_double
  real(c_double), allocatable :: u(:, :), want(:, :)
  integer :: step

  allocate (u(n, m))
  call random_number(u)
  want = u
  do step = 1, 10
    if (launch_diffuse(n, m, rate, u) /= 0) error stop "the launch failed"
    want(2:n - 1, 2:m - 1) = (1 - 4*rate)*want(2:n - 1, 2:m - 1) + rate*( &
      want(1:n - 2, 2:m - 1) + want(3:n, 2:m - 1) + want(2:n - 1, 1:m - 2) + want(2:n - 1, 3:m))
  end do
  if (.not. all(abs(u - want) < 1e-13_c_double)) error stop "wrong"
  print "(a)", "correct"
end program
