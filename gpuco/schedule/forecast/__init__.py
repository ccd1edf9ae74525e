"""Forecasts by simulating the scheduling cycle."""
