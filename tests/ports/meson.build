executable(
  'device_check',
  'device_check.c',
  c_args: dataplane_arguments,
  dependencies: [dataplane, dataplane_needs, dependency('dl')],
)

shared_module('nic', 'nic.c', c_args: dataplane_arguments + ['-Wno-missing-field-initializers'], dependencies: [dpdk, dependency('dl')])
