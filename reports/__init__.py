"""Result records, baselines and output formats. This package does not depend on ops or drivers."""
