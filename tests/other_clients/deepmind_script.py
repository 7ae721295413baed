"""Predicts with DeepMind's AlphaFold2 as its users' scripts do, and knows nothing of ours.

python deepmind_script.py INPUTS.pickle RESULT.pickle
"""

import pickle
import sys
from pathlib import Path

import jax
from alphafold.model import model

if __name__ == "__main__":
    config, parameters, features = pickle.loads(Path(sys.argv[1]).read_bytes())
    result = model.RunModel(config, parameters).predict(features, random_seed=0)
    Path(sys.argv[2]).write_bytes(pickle.dumps(jax.device_get(result)))
