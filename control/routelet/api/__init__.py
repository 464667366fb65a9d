"""The `Router`: one synchronous interface to a lab's router and to a running daemon."""

from routelet.api._router import Router, Transaction

__all__ = ["Router", "Transaction"]
