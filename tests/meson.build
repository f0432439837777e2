cunit = dependency('cunit')

test_support = static_library(
  'support',
  'support/array.c',
  'support/checks.c',
  'support/harness.c',
  'support/main.c',
  'support/values.c',
  dependencies: [clamp_internals, cunit],
  include_directories: '.',
)

# Tests in the suite "kernels" also run under Oclgrind, without their LARGE_TESTs.
test_files = {
  'ops/arithmetic': 'kernels',
  'ops/matmul': 'kernels',
}

foreach path, suite : test_files
  program = executable(
    path.underscorify(),
    path + '.c',
    link_with: test_support,
    dependencies: [clamp_internals, cunit],
    include_directories: '.',
    c_args: '-DTESTS_FOLDER="@0@"'.format(meson.current_source_dir()),
  )
  test(path.underscorify(), program, suite: suite, timeout: 1200)
endforeach
