"""What runs a compiled shield: the stored format, the torch module and the training helpers. No compiler."""
