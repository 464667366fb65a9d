#!/bin/sh
# Checks routelet's gpu engine on this machine's OpenCL device, and then measures it against the CPU.
#
#     run [PREFIXES [ADDRESSES]]
#
# PREFIXES is a file with one on each line, which may be gzipped. The default is a synthetic full table.
set -eu
kit=$(dirname "$0")
prefixes=${1:-$kit/prefixes.gz}
[ -r "$prefixes" ] || {
	echo "usage: $0 [PREFIXES [ADDRESSES]]; cannot read $prefixes" >&2
	exit 2
}

# Containers often have NVIDIA's driver, but neither the loader nor the file that leads it to the driver.
if [ -z "${ROUTELET_OPENCL:-}" ] && ! /sbin/ldconfig -p 2>/dev/null | grep -q libOpenCL.so.1; then
	export ROUTELET_OPENCL="$kit/loader/libOpenCL.so.1"
fi
if [ -z "${OCL_ICD_VENDORS:-}" ] && ! ls /etc/OpenCL/vendors/*.icd >/dev/null 2>&1; then
	export OCL_ICD_VENDORS=libnvidia-opencl.so.1
fi

check() {
	printf '%s: ' "$1"
	shift
	answers=$("$@") || {
		echo "FAILED: $answers"
		exit 1
	}
	echo "ok, $answers answers"
}

check "changes while batches are under way" "$kit/gpu_check"
for version in 4 6; do
	for mode in reference concurrent; do
		# Only this program, which all the engines share, uses some of DPDK's libraries.
		check "IPv$version, $mode" env LD_LIBRARY_PATH="$kit/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
			"$kit/engine_check" $mode gpu $version 1
	done
done
gzip -dcf "$prefixes" | "$kit/gpu_bench" ${2:+"$2"}
