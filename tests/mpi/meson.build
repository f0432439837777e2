mpirun = find_program('mpirun', required: get_option('mpi'))
if not mpirun.found()
  subdir_done()
endif

mpi_checks = executable('mpi_checks', 'checks.c', dependencies: [clamp_mpi_dep, libm])

# Open MPI's leaks can be suppressed by name only with whole stacks, and with PMIx still loaded.
sanitizer_env = {}
if get_option('b_sanitize').contains('address')
  sanitizer_env = {
    'ASAN_OPTIONS': 'fast_unwind_on_malloc=0:malloc_context_size=12:verify_asan_link_order=0:intercept_tls_get_addr=0',
    'LD_PRELOAD': 'libpmix.so.2',
  }
endif

test(
  'mpi_train',
  executable(
    'mpi_train',
    'train.c',
    link_with: test_support,
    dependencies: [clamp_internals, op_cases, cunit, libdl],
    include_directories: '..',
    c_args: folders,
  ),
  env: sanitizer_env,
  suite: 'host',
  timeout: 1200,
  depends: [clamp_program, clamp_mpi_program, mpi_checks],
)
