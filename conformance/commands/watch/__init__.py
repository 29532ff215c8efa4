"""`nanproof watch`: finds the pass of a running app that generates NaN or Inf, and writes that pass as a case."""
