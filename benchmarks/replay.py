"""The lower bound on run time: submit prebuilt jobs from a file to one driver, and ignore the replies."""

import os
import pickle
import sys
from pathlib import Path

from nanproof.backends.drivers.worker import load_driver

if __name__ == "__main__":
    name, index, jobs = pickle.loads(Path(sys.argv[1]).read_bytes())
    driver = load_driver(name)
    driver.open(index)
    for job in jobs:
        driver.run(job)
    os._exit(0)  # skip driver teardown, as nanproof does
