"""Files and data frames to validated trials, or to a table."""

from trialwise.data.cells import natural_sorted
from trialwise.data.options import Options
from trialwise.data.reading import configure, read
from trialwise.data.summary import describe, for_sharing
from trialwise.data.table import Table, load_table, read_table
from trialwise.data.trials import Trials
from trialwise.data.writing import write_table

__all__ = [
    "Options",
    "Table",
    "Trials",
    "configure",
    "describe",
    "for_sharing",
    "load_table",
    "natural_sorted",
    "read",
    "read_table",
    "write_table",
]
