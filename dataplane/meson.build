dataplane_arguments = ['-D_GNU_SOURCE', '-DALLOW_EXPERIMENTAL_API']
dataplane_needs = [dpdk, ipsec_mb, pcap, dependency('threads'), meson.get_compiler('c').find_library('m')]

# Every .c file in these folders. A new one is found when meson is configured again, as by `./dev build`.
dataplane_sources = run_command(
  'sh', '-c', 'cd "$0" && find * -name "*.c" | sort', meson.current_source_dir(), check: true,
).stdout().split()

# DPDK's -march tunes for Nehalem too, whose way of finding a set bit is slow on AMD's CPUs.
dataplane_library = static_library(
  'dataplane',
  dataplane_sources,
  # Pairing a packet and a byte counter in one vector makes each packet wait for the last one's store.
  c_args: dataplane_arguments + ['-Wno-missing-field-initializers', '-fno-tree-slp-vectorize', '-mtune=generic'],
  dependencies: dataplane_needs,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)

# For the bindings, which see only headers that need nothing of DPDK's.
dataplane = declare_dependency(include_directories: '.', link_with: dataplane_library)
