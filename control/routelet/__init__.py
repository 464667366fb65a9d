"""A router that forwards at DPDK speed, decides as Linux would, and is driven from Python."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from routelet.api import *  # noqa: F403
    from routelet.model import *  # noqa: F403
else:
    # The names of `api` and `model` load on first use, since every run of pytest imports this package.

    def __getattr__(name: str) -> object:
        if name[:1].isupper() or name == "__all__":
            from routelet import api, model

            public = {each: getattr(module, each) for module in (api, model) for each in module.__all__}
            globals().update(public, __all__=sorted(public))
        if name not in globals():
            raise AttributeError(f"module 'routelet' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__getattr__("__all__")]
