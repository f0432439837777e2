examples = [executable('gan', 'gan.c', dependencies: [clamp_dep, libm])]
foreach name : ['classes', 'performer', 'volume', 'walk']
  examples += executable(name, name + '.c', 'show.c', dependencies: [clamp_dep, libm])
endforeach
