"""IPsec's two collections."""

from routelet._protocol import Backend
from routelet.api._collections import Changes, Collection, Submit
from routelet.model import XfrmPolicy, XfrmState
from routelet.model._keywords import XfrmPolicyFields, XfrmStateFields, XfrmStateQuery


class XfrmChanges:
    """The changes that IPsec's `states` and `policies` take."""

    def __init__(self, _submit: Submit, _backend: Backend) -> None:
        self.states = Changes(XfrmState, XfrmStateFields, XfrmStateQuery, _submit, _backend)
        self.policies = Changes(XfrmPolicy, XfrmPolicyFields, XfrmPolicyFields, _submit, _backend)


class Xfrm:
    """IPsec's `states` and `policies`. A state comes back with its counters, and without its keys."""

    def __init__(self, _submit: Submit, _backend: Backend) -> None:
        self.states = Collection(XfrmState, XfrmStateFields, XfrmStateQuery, _submit, _backend)
        self.policies = Collection(XfrmPolicy, XfrmPolicyFields, XfrmPolicyFields, _submit, _backend)
