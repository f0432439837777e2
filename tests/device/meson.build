# The shim is also preloaded into programs, so it must not need a sanitizer's library.
shim = shared_library(
  'shim',
  'shim/calls.c',
  'shim/programs.c',
  c_args: '-D_GNU_SOURCE',
  dependencies: [opencl.partial_dependency(compile_args: true), libdl],
  include_directories: public_includes,
  override_options: 'b_sanitize=none',
)

# What some test programs need besides.
test_extras = {
  'cli/basics': declare_dependency(compile_args: '-DSHIM_PATH="@0@"'.format(shim.full_path())),
  'device/exhaustion': declare_dependency(
    link_with: shim,
    link_args: '-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=realpath,--wrap=free',
  ),
  'device/habits': declare_dependency(link_with: shim),
  'device/methods': declare_dependency(link_with: shim),
  'device/selftest': declare_dependency(compile_args: '-DSHIM_PATH="@0@"'.format(shim.full_path())),
}
