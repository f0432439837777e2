# The program uses public headers only. It links CLBlast itself to time it untuned.
clamp_program = executable(
  'clamp',
  'cli/bench.c',
  'cli/console.c',
  'cli/data.c',
  'cli/devices.c',
  'cli/flags.c',
  'cli/gpt.c',
  'cli/gpt_sizes.c',
  'cli/inspect.c',
  'cli/job.c',
  'cli/main.c',
  'cli/models.c',
  'cli/outputs.c',
  'cli/progress.c',
  'cli/resume.c',
  'cli/sampler.c',
  'cli/train.c',
  dependencies: [clamp_dep, clblast, opencl, jansson, libm],
)

subdir('examples')
