project(
  'libclamp',
  'c',
  version: '0.1.0',
  meson_version: '>=0.61.0',
  default_options: [
    'c_std=c11',
    'warning_level=2',
    'buildtype=debugoptimized',
    'default_library=both',
  ],
)

base_header = import('fs').read('include/clamp/base.h')
foreach part, position : {'MAJOR': 0, 'MINOR': 1, 'PATCH': 2}
  line = '#define CLAMP_VERSION_@0@ @1@'.format(part, meson.project_version().split('.')[position])
  assert(base_header.contains(line + '\n'), 'include/clamp/base.h must say: ' + line)
endforeach

# A parent project gets libclamp alone, unless it asks for more.
with_mpi = get_option('mpi').disable_auto_if(meson.is_subproject())
with_tools = get_option('tools').disable_auto_if(meson.is_subproject()).allowed()
with_tests = get_option('tests') and with_tools and not meson.is_subproject()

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
mpi = dependency('mpi', language: 'c', include_type: 'system', required: with_mpi)

onnx_option = get_option('onnx').disable_auto_if(meson.is_subproject())
protobuf_c = dependency('libprotobuf-c', required: onnx_option)
protoc_c = find_program('protoc-c', native: true, required: onnx_option)
# Through pkg-config, `--static` would ask users of clamp.pc for the -dev packages of all that it links.
libzip = cc.find_library('zip', has_headers: 'zip.h', required: onnx_option)
with_onnx = protobuf_c.found() and protoc_c.found() and libzip.found()
summary({'.onnx and .npz files': with_onnx, 'MPI': mpi.found()}, bool_yn: true)

public_includes = include_directories('include')
install_subdir(
  'include/clamp',
  install_dir: get_option('includedir'),
  exclude_files: mpi.found() ? [] : ['mpi.h'],
)

subdir('cl')
subdir('runtime')
if with_tools
  subdir('tools')
endif
if with_tests
  subdir('tests')
  if mpi.found()
    subdir('tests/mpi')
  endif
endif
