"""Private. What an auditor runs. The checks here share no code with the passes or the back end."""
