"""The router's own pings beside those of the kernel behind its twins."""

import pytest

from routelet._testbed import wait_until

pytestmark = pytest.mark.root


@pytest.mark.parametrize("dst", ["192.0.2.2", "2001:db8:1::2"])
def test_the_router_and_the_kernel_each_get_their_own_replies(net, dst):
    router, answered = net.start(), []
    result = router.ping(
        dst,
        count=3,
        interval=0,
        timeout=60,
        progress=lambda _: answered.append(wait_until(lambda: net.box.ping(dst), "an echo")),
    )
    assert result.received == 3
    assert all(answered)
