subdir('cases')

# The program uses public headers only. It links CLBlast itself to time it untuned.
program_dependencies = [
  clblast,
  op_cases,
  opencl,
  jansson,
  zlib,
  threads,
  libm,
  cc.find_library('dl', required: false),
]
clamp_program = executable(
  'clamp',
  'cli/bench/baselines.c',
  'cli/bench/bench.c',
  'cli/bench/checks.c',
  'cli/bench/matmul.c',
  'cli/bench/ops.c',
  'cli/bench/step.c',
  'cli/bench/update.c',
  'cli/bench/workload.c',
  'cli/child.c',
  'cli/console.c',
  'cli/data/dataset.c',
  'cli/data/graph_inputs.c',
  'cli/data/image_checks.c',
  'cli/data/images.c',
  'cli/data/named.c',
  'cli/data/sampler.c',
  'cli/data/target.c',
  'cli/data/tokens.c',
  'cli/devices.c',
  'cli/flags.c',
  'cli/inspect.c',
  'cli/inspect_graph.c',
  'cli/main.c',
  'cli/missing_gpu.c',
  'cli/models/gpt.c',
  'cli/models/gpt_config.c',
  'cli/models/gpt_sizes.c',
  'cli/models/graph.c',
  'cli/models/models.c',
  'cli/models/resnet.c',
  'cli/run/results.c',
  'cli/run/run.c',
  'cli/selftest/expect.c',
  'cli/selftest/selftest.c',
  'cli/selftest/steps.c',
  'cli/selftest/values.c',
  'cli/shapes.c',
  'cli/survey.c',
  'cli/timing.c',
  'cli/train/evaluate.c',
  'cli/train/graph_job.c',
  'cli/train/job.c',
  'cli/train/job_flags.c',
  'cli/train/outputs.c',
  'cli/train/progress.c',
  'cli/train/resume.c',
  'cli/train/save.c',
  'cli/train/signals.c',
  'cli/train/step_log.c',
  'cli/train/train.c',
  'cli/train/world.c',
  'cli/tune/trial.c',
  'cli/tune/tune.c',
  include_directories: 'cli',
  dependencies: [clamp_dep, program_dependencies],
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
    'cli/train/world_mpi.c',
    include_directories: 'cli',
    objects: clamp_program.extract_all_objects(recursive: false),
    dependencies: [clamp_mpi_dep, program_dependencies],
    install: true,
  )
endif

install_data('python/clamp_torch.py', install_dir: get_option('datadir') / 'clamp' / 'python')

subdir('examples')
