"""The one NVML adapter, and what can stand behind it."""
