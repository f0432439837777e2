examples = []
foreach name : []
  examples += executable(name, name + '.c', dependencies: [clamp_dep, libm])
endforeach
