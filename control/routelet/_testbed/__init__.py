"""Sealed network namespaces, with real FRR and real programs in them. It needs root."""

from routelet._testbed.container import Bind, Container
from routelet._testbed.frr import Frr
from routelet._testbed.namespace import Namespace
from routelet._testbed.process import Process, TestbedError, wait_until
from routelet._testbed.testbed import Testbed, lacking

__all__ = [
    "Bind",
    "Container",
    "Frr",
    "Namespace",
    "Process",
    "Testbed",
    "TestbedError",
    "lacking",
    "wait_until",
]
