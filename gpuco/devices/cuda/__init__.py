"""What gpuco needs of CUDA itself. It uses the standard library alone, since supervisors use it too."""
