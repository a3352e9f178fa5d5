from support.places import scratch
from support.weighted import exported, saved

__all__ = ["exported", "saved", "scratch"]
