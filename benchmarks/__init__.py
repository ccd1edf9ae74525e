"""Speed and memory targets, as ratios from one run. `make bench` runs them all."""
