"""From a recorded tape to a flat program, and the rules for when to trust it. Nothing here knows about probability.

Other packages use only the names below. docs/architecture.md says what each folder does.
"""

from probgrad.replay.analysis.bending import bent_inputs
from probgrad.replay.analysis.rows import Fault, RowFault, RowTracker
from probgrad.replay.analysis.sources import find_sources
from probgrad.replay.analysis.sparsity import jacobian_pattern
from probgrad.replay.control.cond import cond
from probgrad.replay.control.loop import fold
from probgrad.replay.control.scan import scan, scan_length
from probgrad.replay.control.tracing import enclosing_construct, evaluate, inside
from probgrad.replay.control.vmap import vmap
from probgrad.replay.control.while_loop import while_loop
from probgrad.replay.ir.graph import Graph, Value
from probgrad.replay.ir.obstacles import LIBRARIES, ReplayWarning
from probgrad.replay.ir.recorder import Recorder
from probgrad.replay.program.threads import WORTH_SHARING, get_num_threads, set_num_threads, share
from probgrad.replay.program.workspace import Opened
from probgrad.replay.runners.jit import jit
from probgrad.replay.runners.mapped import Mapped
from probgrad.replay.runners.recording import Steps
from probgrad.replay.runners.replayer import Replayer

__all__ = [
    "LIBRARIES",
    "WORTH_SHARING",
    "Fault",
    "Graph",
    "Mapped",
    "Opened",
    "Recorder",
    "ReplayWarning",
    "Replayer",
    "RowFault",
    "RowTracker",
    "Steps",
    "Value",
    "bent_inputs",
    "cond",
    "enclosing_construct",
    "evaluate",
    "find_sources",
    "fold",
    "get_num_threads",
    "inside",
    "jacobian_pattern",
    "jit",
    "scan",
    "scan_length",
    "set_num_threads",
    "share",
    "vmap",
    "while_loop",
]
