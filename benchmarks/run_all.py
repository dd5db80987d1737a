"""Every speed comparison, one after another. It takes hours, nearly all of them the peers'.

python benchmarks/run_all.py
"""

import subprocess
import sys
from pathlib import Path

BENCHMARKS = [
    "gradients.py --stan",
    "sampling.py two-step --peers numpyro unwhitened",
    "sampling.py trust --peers numpyro stan",
    "castle_fits.py",
    "scaling.py",
    "castle_bootstrap.py --replicates 1001",
]

if __name__ == "__main__":
    for command in BENCHMARKS:
        print(f"\n== {command}", flush=True)
        subprocess.run([sys.executable, *command.split()], cwd=Path(__file__).parent, check=True)
