cunit = dependency('cunit')
libdl = cc.find_library('dl', required: false)

folders = [
  '-DTESTS_FOLDER="@0@"'.format(meson.current_source_dir()),
  '-DTOOLS_FOLDER="@0@"'.format(meson.project_build_root() / 'tools'),
]

test_support = static_library(
  'support',
  'support/array.c',
  'support/checks.c',
  'support/diagnoses.c',
  'support/files.c',
  'support/harness.c',
  'support/main.c',
  'support/network.c',
  'support/oracle.c',
  'support/program.c',
  'support/tiny_gpt.c',
  'support/values.c',
  dependencies: [clamp_internals, cunit],
  include_directories: '.',
  c_args: folders,
)

# Tests in the suite "kernels" also run under Oclgrind, without their LARGE_TESTs.
test_files = {
  'amp/overflow': 'kernels',
  'amp/scaler': 'kernels',
  'autograd/autocast': 'host',
  'autograd/recompute': 'host',
  'autograd/tape': 'host',
  'cli/audit': 'host',
  'cli/basics': 'host',
  'cli/gpt': 'host',
  'cli/inspect': 'host',
  'cli/resume': 'host',
  'cli/train': 'host',
  'core/context': 'host',
  'device/programs': 'host',
  'diagnose/audit': 'host',
  'diagnose/probe': 'kernels',
  'diagnose/runs': 'host',
  'io/array': 'host',
  'io/model_file': 'host',
  'io/policy_file': 'host',
  'io/report': 'host',
  'io/safetensors': 'host',
  'nn/attention': 'host',
  'nn/conv': 'host',
  'nn/dropout': 'host',
  'nn/embedding': 'host',
  'nn/model': 'host',
  'nn/norm': 'host',
  'ops/arithmetic': 'kernels',
  'ops/attention': 'kernels',
  'ops/conv': 'kernels',
  'ops/convert': 'kernels',
  'ops/cross_entropy': 'kernels',
  'ops/dropout': 'kernels',
  'ops/index': 'kernels',
  'ops/join': 'kernels',
  'ops/loss': 'kernels',
  'ops/matmul': 'kernels',
  'ops/norm': 'kernels',
  'ops/pool': 'kernels',
  'ops/reduce': 'kernels',
  'ops/shape': 'kernels',
  'ops/softmax': 'kernels',
  'optim/optim': 'kernels',
  'pytorch/layers': 'host',
  'pytorch/ops': 'host',
  'pytorch/optim': 'host',
  'pytorch/training': 'host',
  'tensor/convert': 'kernels',
  'tensor/tensor': 'kernels',
  'train/checkpoint': 'host',
  'train/gan': 'host',
  'train/steady_state': 'host',
  'train/trainer': 'host',
}

foreach path, suite : test_files
  program = executable(
    path.underscorify(),
    path + '.c',
    link_with: test_support,
    dependencies: [clamp_internals, cunit, libdl],
    include_directories: '.',
    c_args: folders,
  )
  test(path.underscorify(), program, suite: suite, timeout: 1200, depends: [clamp_program, examples])
endforeach
