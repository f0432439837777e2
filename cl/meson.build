# Headers that the host includes too say so in their first line.
kernel_includes = include_directories('.')

kernel_files = files(
  'amp.cl',
  'common.h',
  'compare.cl',
  'cross_entropy.cl',
  'elementwise.cl',
  'fault.h',
  'fault_record.h',
  'gemm.cl',
  'gemm_types.h',
  'layout.h',
  'optim.cl',
  'probe.cl',
  'random.h',
  'reduce.cl',
  'step_types.h',
  'tally.h',
  'tensor.cl',
)

embedded_kernels = custom_target(
  'embedded_kernels',
  input: kernel_files,
  output: 'embedded_kernels.c',
  command: [executable('embed', 'embed.c', native: true), '@OUTPUT@', '@INPUT@'],
)
