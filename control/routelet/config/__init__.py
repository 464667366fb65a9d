"""The TOML configuration file."""

from routelet.config._config import Config
from routelet.config._read import load, loads
from routelet.config._sections import Api, Fpm, Kernel, Metrics
from routelet.model._settings import Dataplane

__all__ = ["Api", "Config", "Dataplane", "Fpm", "Kernel", "Metrics", "load", "loads"]
