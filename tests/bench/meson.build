# Only `./dev bench` builds it.
shared_module(
  'preload',
  'preload.c',
  '../../dataplane/testing/traffic/load.c',
  build_by_default: false,
  c_args: dataplane_arguments,
  dependencies: dataplane_needs,
  include_directories: '../../dataplane',
)
