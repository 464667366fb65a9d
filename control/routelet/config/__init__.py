"""The TOML configuration file."""

from routelet.config._config import Config
from routelet.config._read import load, loads
from routelet.config._sections import Api, Fpm, Kernel, Metrics

__all__ = ["Api", "Config", "Fpm", "Kernel", "Metrics", "load", "loads"]
