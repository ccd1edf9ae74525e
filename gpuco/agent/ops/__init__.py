"""What an administrator's tools see of the agent: systemd and Prometheus."""
