fuzz_targets = {
  'cache': [],
  'checkpoint': ['header_mutator.c'],
  'idx': ['arrays.c'],
  'npy': ['arrays.c'],
  'policy': [],
  'safetensors': ['header_mutator.c'],
  'tuning': [],
}
if with_onnx
  fuzz_targets += {'npz': ['arrays.c'], 'onnx': []}
endif

# Only the build of tools/fuzz has libFuzzer. Any other compiles the targets, so that they keep up.
has_fuzzer = '-fsanitize=fuzzer-no-link' in get_option('c_args')

foreach name, extras : fuzz_targets
  build_target(
    name,
    name + '.c',
    'fuzz.c',
    extras,
    target_type: has_fuzzer ? 'executable' : 'static_library',
    dependencies: clamp_internals,
    include_directories: '..',
    link_args: '-fsanitize=fuzzer',
  )
endforeach
