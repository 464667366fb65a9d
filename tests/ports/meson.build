executable(
  'device_check',
  'device_check.c',
  c_args: dataplane_arguments,
  dependencies: [dataplane, dataplane_needs, dependency('dl')],
)
