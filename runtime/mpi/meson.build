# A library of its own, on public headers only, so that libclamp never links MPI.
libraries += {
  'name': 'clamp-mpi',
  'description': 'Data-parallel training for libclamp; compile with mpicc',
  'archive': static_library(
    'runtime-mpi',
    'open.c',
    'transport.c',
    dependencies: mpi,
    include_directories: public_includes,
    gnu_symbol_visibility: 'hidden',
    pic: true,
  ),
  'public': [mpi],
  'private': [],
  'requires': ['clamp'],
}
