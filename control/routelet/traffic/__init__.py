"""The traffic generator. Its packets are made and counted in C, on a lab's links or on real ports."""

from routelet.traffic._results import Counts, Latency, ReplayResult, Result
from routelet.traffic._run import Run
from routelet.traffic._throughput import Throughput, ThroughputRow
from routelet.traffic._traffic import Traffic

__all__ = ["Counts", "Latency", "ReplayResult", "Result", "Run", "Throughput", "ThroughputRow", "Traffic"]
