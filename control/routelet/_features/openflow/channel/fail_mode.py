"""What the switch does while it has no controller."""

from routelet._features.openflow.channel.peer import CONTROLLER
from routelet._features.openflow.switch import Switch
from routelet.model import OpenFlow
from routelet.model._flows.values import Selection


class FailMode:
    """It is used under the writer's lock, and changes the switch in the caller's batch."""

    def __init__(self) -> None:
        self.standalone = True
        self.controlled = False  # a controller is connected, or left so lately that it may be back
        self._settings = OpenFlow()

    def set_controlled(self, switch: Switch, controlled: bool) -> None:
        self.controlled = controlled
        self.follow(switch, self._settings)

    def follow(self, switch: Switch, settings: OpenFlow) -> None:
        self._settings = settings
        self.controlled &= bool(settings.controllers)
        standalone = settings.fail_mode == "standalone" and not self.controlled
        if standalone != self.standalone:
            if standalone:  # or a flow that sends misses to the controller would keep the router dark
                switch.delete_flows(Selection(owner=CONTROLLER))
            switch.configure(standalone=standalone)
            self.standalone = standalone
