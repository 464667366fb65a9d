"""What a daemon logs about the `gpu` engine."""

from routelet._testbed import wait_until
from support.programs import BUILD

CONFIG = '[tables.main]\nid = 254\nengine = "gpu"\n[[routes]]\ndst = "10.0.0.0/8"\ntype = "blackhole"\n'
FALLEN_BACK = "routelet: the gpu engine has fallen back to the CPU: "


def test_a_daemon_starts_without_its_device_and_says_so(daemons, monkeypatch, tmp_path):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    daemon = daemons.start(CONFIG)
    wait_until(lambda: f"{FALLEN_BACK}OpenCL has no device" in daemon.log(), "the warning")


def test_a_daemon_logs_its_device_and_then_its_failure(daemons, monkeypatch, tmp_path):
    monkeypatch.setenv("ROUTELET_OPENCL", str(BUILD / "tests/gpu/opencl_shim.so"))
    monkeypatch.setenv("OPENCL_FAULTS", str(tmp_path))
    daemon = daemons.start(CONFIG)
    with daemons.connect() as router:
        device = router.status().gpu.device
        wait_until(lambda: f"routelet: the gpu engine uses {device}\n" in daemon.log(), "the device")
        (tmp_path / "clFlush").touch()
        assert all(router.routes.lookup_many(["10.0.0.1"] * 500))
    wait_until(lambda: f"{FALLEN_BACK}clFlush failed" in daemon.log(), "the warning")
