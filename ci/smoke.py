"""The first minute of a user with freshly installed packages. Usage: smoke.py VERSION"""

import subprocess
import sys
from importlib import metadata

import tinflow as tf

if __name__ == "__main__":
    assert tf.__version__ == metadata.version("tinflow") == sys.argv[1], f"this is {tf.__version__}"
    assert tf.__file__.startswith(sys.prefix), f"tinflow came from {tf.__file__}"
    assert (tf.constant([1.0, 2.0]) + tf.constant([3.0, 4.0])).numpy().tolist() == [4.0, 6.0]
    assert not tf.saved_model.contains_saved_model(sys.prefix)  # This part of the package is loaded on first use.
    for program in ("tinflow", "tinflow-audit"):
        subprocess.run([f"{sys.prefix}/bin/{program}", "--help"], check=True)
