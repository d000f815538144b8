"""Compiles rules to a decision diagram of their valid labellings, for optimal and nearest repair."""
