# A library of its own, on public headers only, so that libclamp never links MPI.
libclamp_mpi = shared_library(
  'clamp-mpi',
  'open.c',
  'transport.c',
  dependencies: [clamp_dep, mpi],
  gnu_symbol_visibility: 'hidden',
  version: meson.project_version(),
  install: true,
)
import('pkgconfig').generate(
  libraries: ['-L${libdir}', '-lclamp-mpi'],
  requires: 'clamp',
  name: 'clamp-mpi',
  description: 'Data-parallel training for libclamp; compile with mpicc',
  version: meson.project_version(),
)
clamp_mpi_dep = declare_dependency(link_with: libclamp_mpi, dependencies: [clamp_dep, mpi])
