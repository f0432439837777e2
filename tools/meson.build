# The program uses public headers only. It links CLBlast itself to time it untuned.
clamp_program = executable(
  'clamp',
  'cli/bench.c',
  'cli/bench_matmul.c',
  'cli/bench_step.c',
  'cli/bench_update.c',
  'cli/child.c',
  'cli/console.c',
  'cli/data.c',
  'cli/devices.c',
  'cli/devices_missing.c',
  'cli/flags.c',
  'cli/gpt.c',
  'cli/gpt_sizes.c',
  'cli/inspect.c',
  'cli/job.c',
  'cli/job_evaluate.c',
  'cli/job_flags.c',
  'cli/main.c',
  'cli/models.c',
  'cli/outputs.c',
  'cli/progress.c',
  'cli/resume.c',
  'cli/sampler.c',
  'cli/selftest.c',
  'cli/selftest_compare.c',
  'cli/selftest_exact.c',
  'cli/selftest_layers.c',
  'cli/selftest_ops.c',
  'cli/selftest_steps.c',
  'cli/selftest_values.c',
  'cli/stop.c',
  'cli/timing.c',
  'cli/train.c',
  'cli/tune.c',
  'cli/tune_trial.c',
  'cli/world.c',
  'cli/yardsticks.c',
  dependencies: [clamp_dep, clblast, opencl, jansson, libm, cc.find_library('dl', required: false)],
  install: true,
)

if not meson.is_cross_build()
  custom_target(
    input: ['cli/man_page.py', '../docs/cli.md'],
    output: 'clamp.1',
    command: [find_program('python3'), '@INPUT0@', clamp_program, '@INPUT1@'],
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man1',
  )
else
  warning('A cross build has no man page, as that is made by running clamp.')
endif

if mpi.found()
  clamp_mpi_program = executable(
    'clamp-mpi',
    'cli/world_mpi.c',
    objects: clamp_program.extract_all_objects(recursive: false),
    dependencies: [clamp_mpi_dep, clblast, opencl, jansson, libm],
    install: true,
  )
endif

subdir('examples')
