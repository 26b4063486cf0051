"""Reward models that can score new contexts, be saved, and so serve as policies."""
