"""What gpuco makes of real people's recorded runs, against what those runs really did."""
