"""Every speed comparison, one after another. It takes over an hour on two cores.

python benchmarks/run_all.py
"""

import subprocess
import sys
import tempfile
from pathlib import Path

BENCHMARKS = [
    "gradients.py --stan",
    "sampling.py two-step --peers numpyro unwhitened --chains 1 --keep {kept}",
    "sampling.py trust --peers stan --chains 1 --keep {kept}",
    "sampling.py trust --peers numpyro --keep {kept}",
    "castle_fits.py",
    "scaling.py",
    "castle_bootstrap.py --replicates 1001",
]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as kept:
        for command in BENCHMARKS:
            script, *options = (word.format(kept=kept) for word in command.split())
            print(f"\n== {script}", flush=True)
            subprocess.run([sys.executable, Path(__file__).with_name(script), *options], check=True)
