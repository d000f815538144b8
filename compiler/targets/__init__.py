"""Private. Turns a manifest into code and files. Nothing here imports the parser or a pass."""
