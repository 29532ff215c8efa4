"""From ops to verdicts: select cases, run them, compare with numpy, and explain the differences."""
