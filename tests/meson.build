cunit = dependency('cunit')
libdl = cc.find_library('dl', required: false)

folders = [
  '-DTESTS_FOLDER="@0@"'.format(meson.current_source_dir()),
  '-DTOOLS_FOLDER="@0@"'.format(meson.project_build_root() / 'tools'),
]

test_support = static_library(
  'support',
  'support/checks.c',
  'support/crew.c',
  'support/crew_job.c',
  'support/diagnoses.c',
  'support/files.c',
  'support/harness.c',
  'support/healed.c',
  'support/main.c',
  'support/network.c',
  'support/oracle.c',
  'support/program.c',
  'support/tiny_gpt.c',
  'support/values.c',
  dependencies: [clamp_internals, op_cases, cunit],
  include_directories: '.',
  c_args: folders,
)

# Tests in the suite "kernels" also run under Oclgrind, without their LARGE_TESTs.
test_files = {
  'amp/overflow': 'kernels',
  'amp/scaler': 'kernels',
  'autograd/autocast': 'host',
  'autograd/cast': 'host',
  'autograd/graphs': 'host',
  'autograd/recompute': 'host',
  'autograd/tape': 'host',
  'blas/bf16_dot': 'kernels',
  'blas/cards': 'host',
  'blas/conv': 'kernels',
  'blas/flash': 'kernels',
  'blas/mma': 'kernels',
  'blas/shared_clblast': 'host',
  'blas/tuning': 'host',
  'cli/audit': 'host',
  'cli/basics': 'host',
  'cli/bench': 'host',
  'cli/data': 'host',
  'cli/gpt': 'host',
  'cli/gpt_config': 'host',
  'cli/heal': 'host',
  'cli/inspect': 'host',
  'cli/limits': 'host',
  'cli/lost_work': 'host',
  'cli/optimizers': 'host',
  'cli/resume': 'host',
  'cli/train': 'host',
  'cli/tune': 'host',
  'core/context': 'host',
  'core/log': 'host',
  'device/concurrency': 'host',
  'device/exhaustion': 'host',
  'device/full_disk': 'host',
  'device/habits': 'host',
  'device/methods': 'host',
  'device/programs': 'host',
  'device/selftest': 'host',
  'diagnose/advice': 'host',
  'diagnose/anomaly': 'host',
  'diagnose/audit': 'host',
  'diagnose/causes': 'host',
  'diagnose/finite': 'host',
  'diagnose/gradcheck': 'host',
  'diagnose/planted': 'host',
  'diagnose/probe': 'kernels',
  'diagnose/runs': 'host',
  'interop/buffers': 'host',
  'interop/update': 'kernels',
  'io/array': 'host',
  'io/interruption': 'host',
  'io/locale': 'host',
  'io/model_file': 'host',
  'io/policy_file': 'host',
  'io/published': 'host',
  'io/report': 'host',
  'io/safetensors': 'host',
  'nn/attention': 'host',
  'nn/conv': 'host',
  'nn/dropout': 'host',
  'nn/embedding': 'host',
  'nn/lora': 'host',
  'nn/model': 'host',
  'nn/norm': 'host',
  'ops/arithmetic': 'kernels',
  'ops/attention': 'kernels',
  'ops/cases': 'host',
  'ops/conv': 'kernels',
  'ops/conv_transpose': 'kernels',
  'ops/convert': 'kernels',
  'ops/cross_entropy': 'kernels',
  'ops/dropout': 'kernels',
  'ops/exponentials': 'kernels',
  'ops/index': 'kernels',
  'ops/integer': 'kernels',
  'ops/join': 'kernels',
  'ops/loss': 'kernels',
  'ops/matmul': 'kernels',
  'ops/norm': 'kernels',
  'ops/pool': 'kernels',
  'ops/reduce': 'kernels',
  'ops/rotary': 'kernels',
  'ops/scatter': 'kernels',
  'ops/select': 'kernels',
  'ops/shape': 'kernels',
  'ops/softmax': 'kernels',
  'ops/user_callbacks': 'kernels',
  'ops/user_elementwise': 'kernels',
  'optim/optim': 'kernels',
  'pytorch/layers': 'host',
  'pytorch/ops': 'host',
  'pytorch/optim': 'host',
  'pytorch/training': 'host',
  'tensor/convert': 'kernels',
  'tensor/tensor': 'kernels',
  'train/checkpoint': 'host',
  'train/frozen': 'host',
  'train/gan': 'host',
  'train/heal': 'host',
  'train/llama': 'host',
  'train/memory': 'host',
  'train/options': 'host',
  'train/pins': 'host',
  'train/ranks': 'host',
  'train/ranks_errors': 'host',
  'train/resume': 'host',
  'train/steady_state': 'host',
  'train/sums': 'host',
  'train/trainer': 'host',
}

if with_onnx
  test_files += {
    'cli/graphs': 'host',
    'io/npz': 'host',
    'onnx/families': 'host',
    'onnx/files': 'host',
    'onnx/torch': 'host',
  }
endif

subdir('device')
subdir('fuzz')

test_extras += {
  'cli/lost_work': declare_dependency(compile_args: '-D_GNU_SOURCE'),
  'io/interruption': declare_dependency(
    link_args: '-Wl,--wrap=write,--wrap=fsync,--wrap=close,--wrap=rename',
  ),
  'autograd/graphs': declare_dependency(
    sources: [
      'autograd/graphs/generate.c',
      'autograd/graphs/kinds.c',
      'autograd/graphs/reference.c',
    ],
  ),
}

# .ci/stages/onnx runs this, on cases that the README's tests do not install.
if with_onnx
  executable('onnx_nodes', 'onnx/nodes.c', dependencies: clamp_internals)
endif

foreach path, suite : test_files
  program = executable(
    path.underscorify(),
    path + '.c',
    link_with: test_support,
    dependencies: [clamp_internals, op_cases, cunit, libdl, test_extras.get(path, [])],
    include_directories: '.',
    c_args: folders,
  )
  common = {'timeout': 1200, 'depends': [clamp_program, examples, shim]}
  env = path == 'train/memory' ? {'GLIBC_TUNABLES': 'glibc.malloc.tcache_count=0'} : {}
  test(path.underscorify(), program, suite: suite, env: env, kwargs: common)

  # Whatever checks kernels runs again in the shape that GPUs get.
  if path in ['blas/bf16_dot', 'blas/flash', 'blas/mma']
    continue # they choose their shape themselves
  elif suite == 'kernels' or path.startswith('pytorch/') or path == 'autograd/graphs'
    test(
      path.underscorify() + '_gpu',
      program,
      suite: 'gpu_shape',
      env: {'CLAMP_KERNELS': 'gpu'},
      kwargs: common,
    )
  elif path == 'device/selftest'
    test(
      'device_selftest_gpu',
      program,
      args: 'every_kernel',
      suite: 'gpu_shape',
      env: {'CLAMP_KERNELS': 'gpu'},
      kwargs: common,
    )
  endif
endforeach
