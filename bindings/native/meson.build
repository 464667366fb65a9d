python.extension_module(
  '_native',
  files('bench.cpp', 'capture.cpp', 'hook.cpp', 'module.cpp', 'ports.cpp', 'router.cpp', 'routes.cpp', 'rules.cpp',
        'tables.cpp', 'traffic.cpp'),
  dependencies: [dataplane, dependency('pybind11', include_type: 'system')],
  # pybind11 is most of the cost of each file, so they compile as one, and share their unnamed namespaces.
  # They only convert values, which more optimisation takes far longer to compile and hardly speeds up.
  override_options: ['unity=on', 'unity_size=100'] + (get_option('optimization') == '3' ? ['optimization=1'] : []),
  install: true,
  subdir: 'routelet/_engine',
)
