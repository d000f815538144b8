"""Private. The back end: strata to a circuit, and the circuit to a plan of wide steps."""
