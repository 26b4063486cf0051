"""Target policies for ranked lists."""
