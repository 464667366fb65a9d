executable(
  'engine_check',
  'engine_check.c',
  c_args: dataplane_arguments,
  link_args: '-Wl,--wrap=malloc',
  dependencies: [dataplane, dataplane_needs],
)
