"""A router in this process. Importing this loads no native code; making an `Engine` does."""

from routelet._engine.engine import Engine
from routelet._engine.feed import Feed, Target
from routelet._engine.groups import Path
from routelet._engine.state import Diversion, TwinSettings

__all__ = ["Diversion", "Engine", "Feed", "Path", "Target", "TwinSettings"]
