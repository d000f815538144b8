"""`shieldc evaluate`: what each repair does to the accuracy of a model's scores."""
