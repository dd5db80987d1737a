"""Files and data frames to validated trials."""

from trialwise.data.cells import natural_sorted
from trialwise.data.reading import read
from trialwise.data.trials import Trials
from trialwise.data.writing import write_table

__all__ = ["Trials", "natural_sorted", "read", "write_table"]
