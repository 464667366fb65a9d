project(
  'routelet',
  'c', 'cpp', 'cython',
  meson_version: '>=1.3',
  default_options: ['c_std=gnu11', 'cpp_std=gnu++17', 'warning_level=2', 'buildtype=release'],
)

python = import('python').find_installation(pure: false)

dpdk = dependency('libdpdk', required: false, include_type: 'system')
pcap = dependency('libpcap', required: false, include_type: 'system')
ipsec_mb = meson.get_compiler('c').find_library('IPSec_MB', has_headers: 'intel-ipsec-mb.h', required: false)

# What pip cannot fetch, by the package that brings it. One message names all that is missing.
missing = []
foreach package, found : {
  'pkg-config': find_program('pkg-config', 'pkgconf', required: false).found(),
  'libdpdk-dev': dpdk.found(),
  'libipsec-mb-dev': ipsec_mb.found(),
  'libpcap-dev': pcap.found(),
  'python3-dev': python.dependency(required: false).found(),
}
  missing += found ? [] : [package]
endforeach
if missing.length() > 0
  error('Headers or tools are missing. On Debian or Ubuntu, run: apt-get install ' + ' '.join(missing))
endif
if dpdk.version().version_compare('<22.11')
  error('DPDK @0@ is too old: routelet needs 22.11 or later, as in Debian 12'.format(dpdk.version()))
endif

subdir('dataplane')
subdir('bindings/native')
install_subdir('control/routelet', install_dir: python.get_install_dir())

subdir('bindings/fpm')

if get_option('tests')
  subdir('tests/architecture')
  subdir('tests/bench')
  subdir('tests/gpu')
  subdir('tests/lookup')
  subdir('tests/ports')
endif
