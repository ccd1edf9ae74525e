"""Programs that generate parts of gpuco and of its manual."""
