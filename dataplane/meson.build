dpdk = dependency('libdpdk', required: false, include_type: 'system')
if not dpdk.found()
  error('DPDK\'s headers are missing. On Debian or Ubuntu: apt-get install libdpdk-dev pkg-config')
endif

pcap = dependency('libpcap', required: false, include_type: 'system')
if not pcap.found()
  error('libpcap\'s headers are missing. On Debian or Ubuntu: apt-get install libpcap-dev')
endif

dataplane_arguments = ['-D_GNU_SOURCE', '-DALLOW_EXPERIMENTAL_API']
dataplane_needs = [dpdk, pcap, dependency('threads'), meson.get_compiler('c').find_library('m')]

dataplane_library = static_library(
  'dataplane',
  files(
    'base/eal.c',
    'base/error.c',
    'base/filter.c',
    'base/headers.c',
    'base/ids.c',
    'base/memory.c',
    'base/pool.c',
    'base/rcu.c',
    'base/ring.c',
    'base/spool.c',
    'base/thread.c',
    'lookup/classifier.c',
    'lookup/digest.c',
    'lookup/dir24_8.c',
    'lookup/fib.c',
    'lookup/mixed.c',
    'lookup/nodes.c',
    'lookup/stride.c',
    'lookup/trie256.c',
    'pipeline/arp.c',
    'pipeline/capture.c',
    'pipeline/core.c',
    'pipeline/ether.c',
    'pipeline/forward.c',
    'pipeline/hook.c',
    'pipeline/icmp.c',
    'pipeline/local.c',
    'pipeline/nd.c',
    'pipeline/neighbour.c',
    'pipeline/notice.c',
    'pipeline/output.c',
    'pipeline/ping.c',
    'pipeline/police.c',
    'pipeline/punt.c',
    'pipeline/route.c',
    'pipeline/service.c',
    'pipeline/source.c',
    'pipeline/trace.c',
    'pipeline/validate.c',
    'pipeline/worker.c',
    'port/device.c',
    'port/faults.c',
    'port/features.c',
    'port/netdev.c',
    'port/offload.c',
    'port/packet.c',
    'port/port.c',
    'port/recorder.c',
    'port/switch.c',
    'port/tap.c',
    'port/wire.c',
    'runtime/audit.c',
    'runtime/captures.c',
    'runtime/change.c',
    'runtime/hooks.c',
    'runtime/listen.c',
    'runtime/query.c',
    'runtime/router.c',
    'runtime/threads.c',
    'state/adjacency.c',
    'state/interface.c',
    'state/nexthop.c',
    'state/policy.c',
    'state/publish.c',
    'state/rib.c',
    'state/routes.c',
    'state/sieve.c',
    'state/state.c',
    'state/table.c',
    'traffic/endpoint.c',
    'traffic/flows.c',
    'traffic/load.c',
    'traffic/replay.c',
    'traffic/run.c',
    'traffic/tally.c',
    'traffic/tester.c',
  ),
  # Pairing a packet and a byte counter in one vector makes each packet wait for the last one's store.
  c_args: dataplane_arguments + ['-Wno-missing-field-initializers', '-fno-tree-slp-vectorize'],
  dependencies: dataplane_needs,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)

# For the bindings, which see only headers that need nothing of DPDK's.
dataplane = declare_dependency(include_directories: '.', link_with: dataplane_library)
