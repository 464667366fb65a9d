executable(
  'engine_check',
  'engine_check.c',
  c_args: dataplane_arguments,
  dependencies: [dataplane, dataplane_needs],
)
