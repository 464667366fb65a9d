project(
  'routelet',
  'c', 'cpp', 'cython',
  meson_version: '>=1.3',
  default_options: ['c_std=gnu11', 'cpp_std=gnu++17', 'warning_level=2', 'buildtype=release'],
)

python = import('python').find_installation(pure: false)

subdir('dataplane')
subdir('bindings/native')
install_subdir('control/routelet', install_dir: python.get_install_dir())

subdir('bindings/fpm')

if get_option('tests')
  subdir('tests/bench')
  subdir('tests/lookup')
  subdir('tests/ports')
endif
