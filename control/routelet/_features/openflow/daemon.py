"""Lets the channel open its sockets, once the router is ready for controllers."""

from routelet._engine.engine import Engine
from routelet._features.openflow.channel.editor import channel_of
from routelet.model import RouterError


class ChannelService:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        try:
            with engine.locked() as core:
                self._channel = channel_of(core)
                self._channel.serve(engine, core)
        except RouterError as error:
            self.close()
            raise error._under("openflow") from None

    def close(self) -> None:
        with self._engine.exclusive():
            transport = self._channel.stop()
        if transport:
            transport.close()


SERVICES = {"openflow": ChannelService}
