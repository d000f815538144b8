"""Private. Turns rule text into a manifest (pipeline.py), and a manifest into files (targets/)."""
