mpirun = find_program('mpirun', required: get_option('mpi'))
if not mpirun.found()
  subdir_done()
endif

mpi_checks = executable('mpi_checks', 'checks.c', dependencies: [clamp_mpi_dep, libm])

test(
  'mpi_train',
  executable(
    'mpi_train',
    'train.c',
    link_with: test_support,
    dependencies: [clamp_internals, cunit, libdl],
    include_directories: '..',
    c_args: folders,
  ),
  suite: 'host',
  timeout: 1200,
  depends: [clamp_program, clamp_mpi_program, mpi_checks],
)
