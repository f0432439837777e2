# For the clamp program and the tests, which each link their own form of libclamp.
op_cases_library = static_library(
  'op_cases',
  'array.c',
  'check.c',
  'families.c',
  'real.c',
  'scratch.c',
  'values.c',
  'ops/arithmetic.c',
  'ops/attention.c',
  'ops/conv.c',
  'ops/convert.c',
  'ops/cross_entropy.c',
  'ops/dropout.c',
  'ops/index.c',
  'ops/join.c',
  'ops/loss.c',
  'ops/matmul.c',
  'ops/norm.c',
  'ops/pool.c',
  'ops/reduce.c',
  'ops/shape.c',
  'ops/softmax.c',
  'ops/window.c',
  include_directories: [public_includes, '..'],
)

op_cases = declare_dependency(
  link_with: op_cases_library,
  include_directories: '..',
  dependencies: libm,
)
