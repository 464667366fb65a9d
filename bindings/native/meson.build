python.extension_module(
  '_native',
  files('module.cpp', 'ports.cpp', 'router.cpp', 'routes.cpp'),
  dependencies: [dataplane, dependency('pybind11', include_type: 'system')],
  install: true,
  subdir: 'routelet/_engine',
)
