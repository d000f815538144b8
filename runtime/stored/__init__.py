"""Private. What an artefact stores, and how it is read and checked."""
