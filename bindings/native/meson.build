python.extension_module(
  '_native',
  # In this order, so that each class is bound before a signature names it. Then the features'.
  files('module.cpp', 'ports.cpp', 'router.cpp', 'routes.cpp', 'rules.cpp', 'tables.cpp', 'lab.cpp', 'traffic.cpp', 'bench.cpp'),
  run_command('find', 'features', '-name', '*.cpp', check: true).stdout().split(),
  dependencies: [dataplane, dependency('pybind11', include_type: 'system')],
  # pybind11 is most of the cost of each file, so they compile as one, and share their unnamed namespaces.
  # They only convert values, which more optimisation takes far longer to compile and hardly speeds up.
  override_options: ['unity=on', 'unity_size=100'] + (get_option('optimization') == '3' ? ['optimization=1'] : []),
  install: true,
  subdir: 'routelet/_engine',
)
