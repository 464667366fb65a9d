"""What the switch does while it has no controller."""

from routelet._features.openflow.channel.peer import CONTROLLER
from routelet._features.openflow.switch import Switch
from routelet.model import OpenFlow
from routelet.model._flows.values import Selection


class FailMode:
    """It is used under the writer's lock, and changes the switch in the caller's batch."""

    def __init__(self) -> None:
        self.controlled = False  # a controller is connected, or left so lately that it may be back
        self._settings = OpenFlow()

    def set_controlled(self, switch: Switch, controlled: bool) -> None:
        self.controlled = controlled and bool(self._settings.controllers)
        self.stage(switch, self._settings)

    def stage(self, switch: Switch, settings: OpenFlow) -> None:
        """Changes only the switch, so the batch may still be rolled back."""
        standalone = settings.fail_mode == "standalone" and not (self.controlled and settings.controllers)
        if standalone:  # or a flow that sends misses to the controller would keep the router dark
            switch.flows.flush(Selection(owner=CONTROLLER))
        if standalone != switch.standalone:
            switch.configure(standalone=standalone)

    def adopt(self, settings: OpenFlow) -> None:
        """Once what was staged for them is in force."""
        self._settings = settings
        self.controlled &= bool(settings.controllers)
