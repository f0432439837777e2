# Makes each of `libraries` shared, static or both, with its pkg-config file and its dependency.
kinds = get_option('default_library') == 'both' ? ['shared', 'static'] : [get_option('default_library')]

# Hidden symbols stay global in an archive, where a name such as `fail` would clash with a
# program's own. So the objects are joined into one, and its hidden symbols are made local.
hide_internals = false
if 'static' in kinds
  objcopy = find_program('objcopy', 'llvm-objcopy', required: false)
  hide_internals = objcopy.found() and cc.has_multi_link_arguments(
    '-Wl,--whole-archive',
    '-Wl,--no-whole-archive',
  )
  if not hide_internals
    warning(
      'Without objcopy and a GNU-style linker, the static libraries keep their internal names',
      'global, and those may clash with a program\'s own. Install binutils, or link the shared ones.',
    )
  endif

  # The result must be machine code for the target, with no groups that another object could replace.
  join = cc.cmd_array() + ['-r', '-nostdlib'] + (get_option('b_lto') ? ['-flto'] : [])
  join += cc.get_supported_link_arguments('-flinker-output=nolto-rel', '-Wl,--force-group-allocation')
  foreach flag : get_option('c_args')
    if flag.startswith('-m') or flag.startswith('-flto') or flag.startswith('--target=')
      join += flag
    endif
  endforeach
endif

made = {}
foreach library : libraries
  name = library['name']
  foreach kind : kinds
    public = library['public'] + (name == 'clamp' ? [] : [made['clamp'][kind]])
    common = {
      'dependencies': public + library['private'],
      'include_directories': public_includes,
      'install': true,
    }
    if kind == 'shared'
      target = shared_library(
        name,
        link_whole: library['archive'],
        version: meson.project_version(),
        soversion: 0,
        kwargs: common,
      )
    elif hide_internals
      joined = custom_target(
        input: library['archive'],
        output: name + '-joined.o',
        command: [join, '-Wl,--whole-archive', '@INPUT@', '-Wl,--no-whole-archive', '-o', '@OUTPUT@'],
      )
      sealed = custom_target(
        input: joined,
        output: name + '.o',
        command: [objcopy, '--localize-hidden', '@INPUT@', '@OUTPUT@'],
      )
      target = static_library(name, sealed, kwargs: common)
    else
      target = static_library(name, link_whole: library['archive'], kwargs: common)
    endif

    dependency = declare_dependency(
      link_with: target,
      dependencies: public,
      include_directories: public_includes,
    )
    meson.override_dependency(name, dependency, static: kind == 'static')
    made += {name: made.get(name, {}) + {kind: dependency}}

    if kind == kinds[0]
      import('pkgconfig').generate(
        target,
        description: library['description'],
        requires: library['requires'],
        libraries_private: library['private'],
      )
    endif
  endforeach
endforeach

clamp_dep = made['clamp'][kinds[0]]
if mpi.found()
  clamp_mpi_dep = made['clamp-mpi'][kinds[0]]
endif
