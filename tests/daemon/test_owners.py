"""A daemon's clients cannot pass for FRR."""

import pytest

from routelet import InvalidError, Route, Router

HOLE = {"dst": "198.18.0.0/15", "type": "blackhole"}


def test_fpm_is_reserved_only_where_zebra_can_connect_and_kernel_only_with_twins(daemons):
    daemons.start('[fpm]\nlisten = "127.0.0.1:0"')
    with daemons.connect() as router, Router.connect(daemons.socket, owner="fpm") as impostor:
        for write in (
            lambda: router.routes.add(**HOLE, owner="fpm"),
            lambda: router.rules.add(priority=5, type="prohibit", owner="fpm"),
            lambda: impostor.routes.sync([Route(**HOLE)]),
        ):
            with pytest.raises(InvalidError, match="owner: fpm is kept for FRR's routes"):
                write()
        router.routes.flush(owner="fpm")
        router.routes.add(**HOLE, owner="kernel")
        assert [route.owner for route in impostor.routes.list(HOLE["dst"])] == ["kernel"]
