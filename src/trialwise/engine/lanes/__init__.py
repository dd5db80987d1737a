"""The lane kernel: JAX functions of a few numbers, compiled to run on several sequences at once.

trace (JAX) → `expand` into a scalar `graph` → `emit` LLVM IR over vectors → `native` code.
"""

from trialwise.engine.lanes.graph import Unsupported
from trialwise.engine.lanes.looping import LaneLoop
from trialwise.engine.lanes.mapping import LaneMap

__all__ = ["LaneLoop", "LaneMap", "Unsupported"]
