# These two take DPDK's headers but none of its libraries.
foreach program : ['gpu_check', 'gpu_bench']
  executable(program, program + '.c', c_args: dataplane_arguments, dependencies: [dataplane, dpdk.partial_dependency(compile_args: true, includes: true)])
endforeach

shared_module('opencl_shim', 'opencl_shim.c', name_prefix: '', include_directories: '../../dataplane', c_args: '-D_GNU_SOURCE')
