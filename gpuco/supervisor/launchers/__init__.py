"""Gives torchrun, accelerate and DeepSpeed a port, each in the way that it reads one, and DeepSpeed its cards."""
