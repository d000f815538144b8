"""Private. For optimal repair: compiles statements to a decision diagram of their valid labellings."""
