"""Target policies for continuous actions."""
