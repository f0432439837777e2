examples = [
  executable('gan', 'gan.c', dependencies: [clamp_dep, libm]),
  executable(
    'lora',
    'lora/config.c',
    'lora/llama.c',
    'lora/main.c',
    dependencies: [clamp_dep, jansson, libm],
  ),
  executable('own_kernels', 'own_kernels.c', dependencies: [clamp_dep, opencl]),
]
foreach name : ['classes', 'performer', 'volume', 'walk']
  examples += executable(name, name + '.c', 'show.c', dependencies: [clamp_dep, libm])
endforeach
