"""Private. What an artefact stores, and the module that runs it."""
