"""The screens and dialogs, and what their keys do."""
