"""Keeps the code of a submission, so that its jobs run that whatever is edited later."""
