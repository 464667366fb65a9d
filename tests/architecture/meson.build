executable(
  'points_check',
  'points_check.c',
  c_args: dataplane_arguments + ['-Wno-missing-field-initializers'],
  dependencies: [dataplane, dataplane_needs, dependency('dl')],
)
