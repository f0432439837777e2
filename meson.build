project(
  'libclamp',
  'c',
  version: '0.1.0',
  meson_version: '>=0.61.0',
  default_options: ['c_std=c11', 'warning_level=2', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_XOPEN_SOURCE=700',
  cc.get_supported_arguments(
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wmissing-prototypes',
    '-Wformat=2',
    '-Wvla',
    '-Wno-missing-field-initializers',
  ),
  language: 'c',
)

opencl = dependency('OpenCL')
clblast = dependency('clblast')
jansson = dependency('jansson')
zlib = dependency('zlib')
libm = cc.find_library('m', required: false)
threads = dependency('threads')
mpi = dependency('mpi', language: 'c', include_type: 'system', required: get_option('mpi'))

public_includes = include_directories('include')
install_subdir('include/clamp', install_dir: get_option('includedir'))

subdir('cl')
subdir('runtime')
if mpi.found()
  subdir('runtime/mpi')
endif
subdir('tools')
if get_option('tests')
  subdir('tests')
  if mpi.found()
    subdir('tests/mpi')
  endif
endif
